#include "shoal/cluster/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cctype>
#include <sstream>

#include "shoal/base/error.h"
#include "shoal/base/strings.h"

namespace shoal::cluster {

Address Address::parse(std::string_view text, std::string_view where) {
  Address address;
  std::string_view host = text;
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && (text.find(':') == colon || text[colon - 1] == ']')) {
    host = text.substr(0, colon);
    address.port = parse_number<int>(text.substr(colon + 1)).value_or(-1);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) || std::string_view(".-_:%").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (address.port < 0 || address.port > 65535 || host.empty() || !std::ranges::all_of(host, is_allowed))
    fail_input("{}: '{}' is not an address; write HOST or HOST:PORT, as in 192.168.1.20:{}", where, text,
               kNodePort);
  address.host = host;
  return address;
}

std::string Address::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

std::vector<Address> Address::resolved() const {
  std::vector<Address> addresses;
  for (const std::string& number : addresses_of(host)) addresses.push_back({number, port});
  return addresses;
}

std::vector<Address> read_peers_file(const Path& path) {
  std::vector<Address> peers;
  std::istringstream lines(read_file(path));
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string where = fmt::format("{}, line {}", path.string(), ++number);
    std::ranges::replace(line, ',', ' ');
    std::istringstream words(line.substr(0, line.find('#')));
    for (std::string word; words >> word;) peers.push_back(Address::parse(word, where));
  }
  return peers;
}

}  // namespace shoal::cluster
