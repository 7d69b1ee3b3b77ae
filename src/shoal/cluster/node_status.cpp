#include "shoal/cluster/node_status.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <fstream>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/memory.h"
#include "shoal/base/system.h"
#include "shoal/cluster/crypto.h"

namespace shoal::cluster {
namespace {

std::string own_host_name() {
  const std::string text = host_name();
  return text.empty() ? "node" : text.substr(0, text.find('.'));
}

std::string own_machine() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code ignored;
  return boot + std::filesystem::read_symlink("/proc/self/ns/net", ignored).string();
}

}  // namespace

Json Duty::to_json() const {
  Json speeds = Json::object();
  for (const auto& [id, link] : links) speeds[id] = {link.latency, link.bytes_per_second};
  return {{"leader", leader},       {"task", task},    {"first_layer", first_layer},
          {"end_layer", end_layer}, {"links", speeds}, {"is_handed_over", is_handed_over}};
}

Duty Duty::from_json(const Json& json) {
  Duty duty{json.at("leader"), json.at("task"), json.at("first_layer"), json.at("end_layer")};
  for (const auto& [id, link] : json.at("links").items()) duty.links[id] = {link.at(0), link.at(1)};
  duty.is_handed_over = json.at("is_handed_over");
  return duty;
}

std::string Duty::layers() const {
  if (end_layer <= first_layer) return "none";
  return end_layer == first_layer + 1 ? std::to_string(first_layer)
                                      : fmt::format("{}-{}", first_layer, end_layer - 1);
}

Json NodeStatus::to_json() const {
  Json texts = Json::array();
  for (const Address& address : addresses) texts.push_back(address.text());
  return {{"id", id},           {"instance", instance},
          {"machine", machine}, {"cores", cores},
          {"memory", memory},   {"device", device},
          {"load", load},       {"used_bytes", used_bytes},
          {"news", news},       {"kept", kept ? Json::array({kept->job, kept->step}) : Json()},
          {"addresses", texts}, {"duty", duty ? duty->to_json() : Json()}};
}

NodeStatus NodeStatus::from_json(const Json& json) {
  NodeStatus status{json.at("id"), json.at("instance"), json.at("machine"), json.at("cores"),
                    json.at("memory")};
  for (const Json& text : json.at("addresses"))
    status.addresses.push_back(Address::parse(text.get<std::string>(), status.id));
  status.device = json.at("device");
  status.load = json.at("load");
  status.used_bytes = json.at("used_bytes");
  status.news = json.at("news");
  if (const Json& kept = json.at("kept"); !kept.is_null()) status.kept = {kept.at(0), kept.at(1)};
  if (!json.at("duty").is_null()) status.duty = Duty::from_json(json["duty"]);
  return status;
}

NodeStatus NodeStatus::of_this_process(const std::string& id, int cores) {
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) || c == '-' || c == '_' || c == '.'; };
  if (id.size() > 64 || !std::ranges::all_of(id, is_allowed))
    fail_input("--node-id takes up to 64 letters, digits, dots, dashes and underscores, not '{}'", id);
  return {id.empty() ? own_host_name() : id, hex_of(secure_random_bytes(12)), own_machine(), cores};
}

void LoadMeter::read_into(NodeStatus& status) {
  if (const double seconds = since_.seconds(); seconds >= 0.5) {
    const std::clock_t now = std::clock();
    busy_cores_ = static_cast<double>(now - std::exchange(clock_, now)) / CLOCKS_PER_SEC / seconds;
    since_ = {};
  }
  status.load = std::min(busy_cores_ / std::max(status.cores, 1), 1.0);
  status.used_bytes = resident_memory();
}

uint64_t usable_memory(std::optional<uint64_t> limit) {
  uint64_t size = 0;
  uint64_t resident = 0;
  uint64_t in_files = 0;
  std::ifstream("/proc/self/statm") >> size >> resident >> in_files;
  const uint64_t held = (resident - in_files) * ::sysconf(_SC_PAGESIZE);
  return std::min(available_memory() + held, limit.value_or(UINT64_MAX));
}

}  // namespace shoal::cluster
