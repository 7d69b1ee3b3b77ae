#include "shoal/grammar/formats.h"

#include <fmt/format.h>

#include <map>

namespace shoal::grammar {
namespace {

using FormatTable = std::map<std::string, std::string, std::less<>>;

std::string ipv6_pattern() {
  const auto groups = [](int fewest, int most) {
    return fmt::format("[0-9a-f]{{1,4}}(:[0-9a-f]{{1,4}}){{{},{}}}", fewest - 1, most - 1);
  };
  std::string pattern = fmt::format("({}|::({})?", groups(8, 8), groups(1, 6));
  for (int before = 1; before <= 5; ++before)
    pattern += fmt::format("|{}::({})?", groups(before, before), groups(1, 6 - before));
  return pattern + ")";
}

FormatTable make_formats() {
  const std::string date =
      "([1-9][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|"
      "([1-9][0-9](0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29)";
  const std::string minute = "([01][0-9]|2[0-3]):[0-5][0-9]";
  const std::string time = minute + ":[0-5][0-9]([.][0-9]{1,9})?(Z|[-+]" + minute + ")";
  const std::string clock =
      "T([0-9]{1,4}H([0-9]{1,4}M([0-9]{1,4}S)?)?|[0-9]{1,4}M([0-9]{1,4}S)?|[0-9]{1,4}S)";
  const std::string hex = "[0-9a-fA-F]";
  const auto uuid = [&](const std::string& version, const std::string& variant) {
    return hex + "{8}-" + hex + "{4}-" + version + hex + "{3}-" + variant + hex + "{3}-" + hex + "{12}";
  };
  const std::string octet = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
  const std::string ipv4 = "(" + octet + "[.]){3}" + octet;
  const std::string ipv4_interface = ipv4 + "/(3[0-2]|[12]?[0-9])";
  const std::string ipv6_interface = ipv6_pattern() + "/(12[0-8]|1[01][0-9]|[1-9]?[0-9])";
  // The bits of the host must be zero.
  const std::string ipv4_network = fmt::format(
      "({0}[.](0[.]0[.]0/([89]|1[0-5])|{0}[.](0[.]0/(1[6-9]|2[0-3])|{0}[.](0/(2[4-9]|3[01])|{0}/32))))",
      octet);
  const std::string ipv6_network = "([0-9a-f]{1,4}:){1,2}(:/(32|48)|([0-9a-f]{1,4}:){0,2}:/64)";
  const std::string host = "([a-z0-9](-?[a-z0-9]){0,23}[.]){1,3}[a-z]{2,12}";
  const std::string email = "[a-zA-Z0-9]([-._+]?[a-zA-Z0-9]){0,31}@" + host;
  FormatTable formats = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", "P([0-9]{1,4}D(" + clock + ")?|" + clock + ")"},
      {"uuid", uuid(hex, hex)},
      {"ipv4", ipv4},
      {"ipv6", ipv6_pattern()},
      {"ipvanyaddress", ipv4 + "|" + ipv6_pattern()},
      {"ipv4interface", ipv4_interface},
      {"ipv6interface", ipv6_interface},
      {"ipvanyinterface", ipv4_interface + "|" + ipv6_interface},
      {"ipv4network", ipv4_network},
      {"ipv6network", ipv6_network},
      {"ipvanynetwork", ipv4_network + "|" + ipv6_network},
      {"hostname", "(?!.*[-.][-.])[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?"},
      {"email", email},
      {"uri", "https?://" + host + "(:[1-9][0-9]{0,3})?(/([-a-zA-Z0-9._~/?=&+:@,]|%" + hex + "{2}){0,200})?"},
      {"binary", R"([\x00-\x7F]*)"},  // so that its length is the same in bytes
      {"base64", "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]([AQgw]=|[A-Za-z0-9+/][AEIMQUYcgkosw048])=)?"},
  };
  for (const std::string version : {"1", "3", "4", "5", "6", "7", "8"})
    formats["uuid" + version] = uuid(version, "[89abAB]");
  for (auto& [name, pattern] : formats) pattern = fmt::format("^({})$", pattern);
  return formats;
}

}  // namespace

const std::string* format_pattern(std::string_view name) {
  static const FormatTable kFormats = make_formats();
  const auto found = kFormats.find(name);
  return found == kFormats.end() ? nullptr : &found->second;
}

}  // namespace shoal::grammar
