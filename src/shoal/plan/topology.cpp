#include "shoal/plan/topology.h"

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/memory.h"
#include "shoal/base/wording.h"

namespace shoal::plan {
namespace {

constexpr int64_t kMostPlannedRanks = 1 << 16;

void refuse_other_keys(const JsonFields& fields, const std::vector<std::string>& known) {
  for (const std::string& key : fields.keys()) {
    if (std::ranges::count(known, key) > 0) continue;
    const std::string hint = did_you_mean(key, known);
    fields.refuse(key,
                  "there is no such key" + (hint.empty() ? "; the keys are " + comma_list(known) : hint));
  }
}

Link read_link(const JsonFields& fields) {
  refuse_other_keys(fields, {"gb_per_second", "microseconds"});
  return {fields.positive("gb_per_second") * 1e9, fields.positive("microseconds") * 1e-6};
}

Hosts read_hosts(const JsonFields& fields, const std::string& where, bool are_all) {
  std::vector<std::string> known = {"count", "ranks", "memory", "within", "across"};
  const Json rates = Machine().to_json();
  for (const auto& rate : rates.items()) known.push_back(rate.key());
  refuse_other_keys(fields, known);
  Hosts hosts{.count = fields.size("count", 1, kMostPlannedRanks),
              .ranks = fields.size("ranks", 1, kMostPlannedRanks),
              .machine = Machine::from_json(fields),
              .memory = parse_size(fields.text("memory"), where + ": memory")};
  hosts.within = fields.has("within") ? read_link(fields.object("within")) : link_in_memory(hosts.machine);
  if (!fields.has("across") && (!are_all || hosts.count > 1))
    fail_input("{}: several hosts need a network: across = {{ gb_per_second = 1.1, microseconds = 100 }}",
               where);
  hosts.across = fields.has("across") ? read_link(fields.object("across")) : hosts.within;
  return hosts;
}

struct Seat {
  const Hosts* hosts;
  int64_t host;  // among those
};

Seat seat_of(const Topology& topology, int64_t rank) {
  for (const Hosts& hosts : topology.hosts) {
    if (rank < hosts.count * hosts.ranks) return {&hosts, rank / hosts.ranks};
    rank -= hosts.count * hosts.ranks;
  }
  fail("{} has too few ranks", topology.name);
}

}  // namespace

Topology Topology::from_json(const Json& json, const std::string& where) {
  const JsonFields fields(json, where);
  refuse_other_keys(fields, {"name", "hosts"});
  const Json list = json.value("hosts", Json());
  if (!list.is_array() || list.empty() || !std::ranges::all_of(list, &Json::is_object))
    fail_input("{}: a topology needs at least one [[hosts]] table", where);
  Topology topology{fields.text("name", where)};
  for (const Json& item : list) {
    const std::string place = fmt::format("{}, [[hosts]] {}", where, topology.hosts.size() + 1);
    topology.hosts.push_back(read_hosts({item, place}, place, list.size() == 1));
  }
  if (topology.ranks() > kMostPlannedRanks)
    fail_input("{} has {} ranks; a plan takes at most {}", where, topology.ranks(), kMostPlannedRanks);
  return topology;
}

int64_t Topology::ranks() const {
  int64_t total = 0;
  for (const Hosts& some : hosts) total += some.count * some.ranks;
  return total;
}

int64_t Topology::host_count() const {
  int64_t total = 0;
  for (const Hosts& some : hosts) total += some.count;
  return total;
}

const Hosts& Topology::hosts_of(int rank) const { return *seat_of(*this, rank).hosts; }

Link Topology::link_of(const Work& work) const {
  const Group& group = work.group;
  const Seat own = seat_of(*this, group.rank_of(group.index()));
  Link far = own.hosts->across;
  double others = 0;
  double far_ones = 0;
  for (int member = 0; member < group.size(); ++member) {
    if (member == group.index() || member != work.peer.value_or(member)) continue;
    ++others;
    const Seat theirs = seat_of(*this, group.rank_of(member));
    if (theirs.hosts == own.hosts && theirs.host == own.host) continue;
    ++far_ones;
    far.rate = std::min(far.rate, theirs.hosts->across.rate);
    far.latency = std::max(far.latency, theirs.hosts->across.latency);
  }
  if (far_ones == 0) return own.hosts->within;
  // Each member is sent its part directly, so only the far ones' parts cross the network.
  far.rate = 1 / std::max(far_ones / others / far.rate, (1 - far_ones / others) / own.hosts->within.rate);
  return far;
}

Link link_in_memory(const Machine& machine) { return {machine.memory_rate / 4, 30e-6, false}; }

}  // namespace shoal::plan
