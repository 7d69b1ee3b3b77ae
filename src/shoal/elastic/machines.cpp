#include "shoal/elastic/machines.h"

#include "shoal/base/json.h"
#include "shoal/base/memory.h"
#include "shoal/base/stopwatch.h"
#include "shoal/loading/model_description.h"
#include "shoal/plan/calibration.h"

namespace shoal::cluster {

// One measurement can be off by a fifth, which would leave a replica idle as long. A machine with too little
// memory for a long job is spared the time of the other two.
std::string measure_figures(const Recipe& recipe, uint64_t memory) {
  if (uses_xla(recipe))
    return dump_json(plan::measure_device({.device = recipe.device}, memory / 3).to_json());
  const int rounds = memory >= 1'000'000'000 ? 3 : 1;
  plan::Machine mean;
  for (int round = 0; round < rounds; ++round) {
    const plan::Machine part = plan::measure_machine(threads_of(recipe), memory / 3).scaled(1.0 / rounds);
    for (size_t unit = 0; unit < kUnits; ++unit) mean.operations[unit] += part.operations[unit];
    mean.memory_rate += part.memory_rate;
  }
  return dump_json(mean.to_json());
}

plan::Machine rates_of(const Member& member) {
  const Json figures = parse_json(member.figures, member.status.id);
  plan::Machine rates = plan::Machine::from_json({figures, member.status.id});
  rates.is_device = member.status.device != "cpu";
  return rates;
}

std::optional<uint64_t> memory_limit_of(const Recipe& recipe) {
  return recipe.memory.empty() ? std::nullopt : std::optional(parse_size(recipe.memory, "--memory"));
}

std::function<uint64_t()> memory_gauge(const Recipe& recipe) {
  const std::optional<uint64_t> limit = memory_limit_of(recipe);
  // An accelerator's memory is taken for good as its plugin starts.
  const std::optional<uint64_t> taken =
      uses_xla(recipe) ? xla_platform(recipe.device).free_bytes : std::nullopt;
  return [=] { return taken ? std::min(*taken, limit.value_or(UINT64_MAX)) : usable_memory(limit); };
}

PeerList peers_of(const Recipe& recipe) {
  PeerList peers{.file = recipe.peers_file};
  for (const std::string& text : recipe.peers) peers.addresses.push_back(Address::parse(text, "--peers"));
  if (!peers.file.empty()) read_peers_file(peers.file);
  return peers;
}

Json describe_member(const Member& member) {
  const NodeStatus& status = member.status;
  const plan::Machine rates = rates_of(member);
  const LinkSpeed& link = member.route.speed;
  const bool is_remote = link.bytes_per_second > 0;
  const Duty duty = status.duty.value_or(Duty());
  Json links = Json::array();
  for (const auto& [id, speed] : duty.links)
    links.push_back(
        {{"to", id}, {"bytes_per_second", speed.bytes_per_second}, {"latency_seconds", speed.latency}});
  return {{"id", status.id},
          {"address", is_remote ? Json(member.route.address.text()) : Json()},
          {"device", status.device},
          {"cores", status.cores},
          {"free_bytes", status.memory},
          {"used_bytes", status.used_bytes},
          {"load", status.load},
          {"gflops", std::max(rates.rate_of(Unit::f32), rates.rate_of(Unit::bf16)) / 1e9},
          {"memory_bytes_per_second", rates.memory_rate},
          {"link_bytes_per_second", is_remote ? Json(link.bytes_per_second) : Json()},
          {"latency_seconds", is_remote ? Json(link.latency) : Json()},
          {"layers",
           duty.end_layer > duty.first_layer ? Json::array({duty.first_layer, duty.end_layer - 1}) : Json()},
          {"links", links},
          {"task", status.duty ? Json(duty.task) : Json()},
          {"leader", status.duty ? Json(duty.leader) : Json()}};
}

Attendance wait_for_nodes(const std::function<Attendance()>& look, bool are_listed, double seconds,
                          const std::function<bool(const Attendance&)>& is_enough, Reporter& reporter) {
  constexpr double kQuietSeconds = 1;  // for nodes that were started together with this command
  std::set<std::string> mentioned;
  for (const Stopwatch watch;; std::this_thread::sleep_for(std::chrono::milliseconds(250))) {
    Attendance attendance = look();
    for (const Absentee& absentee : attendance.absentees) {
      if (absentee.is_refusal && are_listed) throw InputError(refusal_message(absentee));
      if (absentee.is_refusal && mentioned.insert(absentee.address).second)
        reporter.warn(refusal_message(absentee));
    }
    if (is_enough(attendance) || watch.seconds() >= seconds) return attendance;
    for (const Absentee& absentee : attendance.absentees) {
      if (watch.seconds() >= kQuietSeconds && mentioned.insert(absentee.address).second)
        reporter.info(
            fmt::format("Waiting up to {:g} s for {}: {}", seconds, absentee.address, absentee.why));
    }
  }
}

std::string refusal_message(const Absentee& absentee) {
  const bool is_of_key = absentee.why.find("key") != std::string::npos;
  return fmt::format("{} refuses this machine: {}.\n{}", absentee.address, absentee.why,
                     is_of_key ? "Run 'shoal node --print-key' on one machine, and 'shoal node --join KEY' "
                                 "on the others. SHOAL_CLUSTER_KEY and --key-file overrule the stored key."
                               : "Install one version on every machine.");
}

}  // namespace shoal::cluster
