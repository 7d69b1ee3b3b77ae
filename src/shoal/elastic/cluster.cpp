#include "shoal/elastic/cluster.h"

#include <algorithm>
#include <cmath>

#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/fit/job_shapes.h"
#include "shoal/runtime/follower.h"

namespace shoal::cluster {
namespace {

constexpr double kDefaultPeerWait = 60;
constexpr auto kLookInterval = std::chrono::seconds(1);

// The mesh is along `pipeline` or along `data`.
plan::Demands demands_of(const Recipe& recipe) {
  plan::Demands demands{plan::LayerSplit::parse(recipe.layer_split)};
  if (!recipe.mesh.empty() && recipe.mesh != "auto") {
    // A -1 stands for every machine. Any multiple of the other sizes does for parsing it.
    constexpr int64_t kAll = 720;
    const Mesh mesh = Mesh::parse(recipe.mesh, kAll);
    (mesh.size_along({"data"}) > 1 ? demands.replicas : demands.stages) = mesh.size();
  }
  if (recipe.sync_every > 0 && demands.replicas == 0) demands.replicas = plan::Demands::kSeveral;
  return demands;
}

NodeStatus own_status(const Recipe& recipe) {
  NodeStatus status = NodeStatus::of_this_process(recipe.node_id, threads_of(recipe));
  status.device = recipe.device;
  return status;
}

PlacedRanks ranks_of(const plan::Arrangement& arrangement, const std::vector<Member>& machines) {
  PlacedRanks ranks{plan::layout_of(arrangement), {machines.front().status.device}};
  for (const plan::Part& part : arrangement.parts) {
    if (part.machine != 0) ranks.devices.push_back(machines[part.machine].status.device);
  }
  return ranks;
}

std::vector<plan::Candidate> candidates_of(const std::vector<Member>& machines) {
  std::vector<plan::Candidate> candidates;
  candidates.reserve(machines.size());
  for (const Member& member : machines) {
    const NodeStatus& status = member.status;
    candidates.push_back({status.id, status.memory, member.route.speed, {}, rates_of(member), status.cores});
  }
  return candidates;
}

}  // namespace

Cluster::Cluster(const Recipe& recipe, std::string_view command, Reporter& reporter)
    : recipe_(recipe),
      task_(fmt::format("{} {}", command, recipe.model)),
      reporter_(reporter),
      demands_(demands_of(recipe)),
      peers_(peers_of(recipe)),
      own_memory_(memory_gauge(recipe)),
      self_{own_status(recipe)},
      network_(find_cluster_secret(recipe.key_file, reporter)),
      roster_(network_, peers_, self_.status) {}

// Whoever names a mesh, or has a file of requests, wants them all done soon rather than one of them.
plan::JobWays Cluster::ways_of(const plan::JobShape& job) const {
  using enum plan::JobWays::Aim;
  const bool is_batch = !recipe_.mesh.empty() || !recipe_.data.empty();
  const bool has_replicas = recipe_.mesh.find("data") != std::string::npos;
  return {job, open_choices_of(recipe_),
          has_replicas ? full_batch_with_replicas
          : is_batch   ? full_batch
                       : one_stream};
}

ClusterPlan Cluster::first_plan(const plan::JobWays& ways) {
  const double seconds = recipe_.peer_wait.value_or(kDefaultPeerWait);
  bool has_told = false;
  const auto is_enough = [&](const Attendance& seen) {
    check_stop();
    if (peers_.is_given()) return seen.absentees.empty();
    // Nobody has said how many nodes there are, so they are enough when the job can start.
    const ClusterPlan plan = arrange(seen, ways);
    const std::string missing = missing_name(plan.machines);
    if (!plan.arrangements.empty() && missing.empty()) return true;
    if (seconds > 0 && !std::exchange(has_told, true)) {
      reporter_.info(fmt::format("Waiting up to {:g} s for more nodes: {}", seconds,
                                 missing.empty() ? plan.why : "none is called " + missing));
    }
    return false;
  };
  const Attendance attendance =
      wait_for_nodes([&] { return look(); }, peers_.is_given(), seconds, is_enough, reporter_);
  ClusterPlan plan = arrange(attendance, ways);
  for (const Absentee& absentee : attendance.absentees) {
    if (!absentee.is_refusal)
      reporter_.warn(fmt::format("going on without {}: {}", absentee.address, absentee.why));
  }
  std::vector<std::string> ids;
  for (const Member& member : attendance.members) {
    ids.push_back(member.status.id);
    if (member.status.duty)
      reporter_.warn(fmt::format("{} is busy with a job of {}", ids.back(), member.status.duty->leader));
  }
  if (ids.empty() && !peers_.is_given())
    reporter_.warn("no node was found; one that is started later can still join");
  ids.push_back(self_.status.id);
  const std::string missing = missing_name(plan.machines);
  if (missing.empty()) return plan;
  if (peers_.is_given() && attendance.absentees.empty() && std::ranges::count(ids, missing) == 0)
    fail_input("no machine is called {}; they are {}{}", missing, comma_list(ids),
               did_you_mean(missing, ids));
  reporter_.warn(fmt::format("{} is not there, so the job is placed by speed", missing));
  return plan;
}

std::vector<PlacedRanks> Cluster::place(plan::JobShape& job) {
  // A served job's requests are held by its scheduler.
  can_start_again_ = job.kind == JobKind::serve || std::ranges::count(recipe_.data, "-") == 0;
  const plan::JobWays ways = ways_of(job);
  for (;;) {
    links_.clear();
    recruited_ = 0;
    watcher_ = {};
    duties_.clear();
    if (has_lost_) node_links_.clear();
    has_lost_ = has_better_ = false;
    const ClusterPlan plan = has_begun_ ? wait_for_plan(ways) : fitting_first_plan(ways);
    has_begun_ = true;
    reporter_.info("Cluster: " + plan.why);
    try {
      for (const plan::Arrangement& arrangement : plan.arrangements) enlist_for(plan, arrangement);
    } catch (const RankLost&) {
      continue;
    }
    show(plan.machines, plan.why.substr(0, plan.why.find_first_of(",\n")));
    watcher_ = std::jthread([this, ways, plan](const std::stop_token& stop) { watch(stop, ways, plan); });
    job = ways.placed(plan, candidates_of(plan.machines));
    std::vector<PlacedRanks> groups;
    groups.reserve(plan.arrangements.size());
    for (const plan::Arrangement& arrangement : plan.arrangements)
      groups.push_back(ranks_of(arrangement, plan.machines));
    const std::vector<std::string>& devices = groups.front().devices;
    const bool has_accelerator = std::ranges::count(devices, "cuda") + std::ranges::count(devices, "tpu") > 0;
    if (has_accelerator && job.settings.precision != DType::bf16 && recipe_.precision.empty())
      reporter_.info(
          "The precision is this machine's default; accelerators are faster with --precision bf16");
    return groups;
  }
}

Recruits Cluster::recruit(const JobSetup& /*setup*/, RankResources& /*leader*/) {
  return {links_.at(recruited_++)};
}

void Cluster::recover_from(const Error& error) const {
  if (!has_lost_ || dynamic_cast<const InputError*>(&error) != nullptr) throw;
  check_stop();
  if (!can_start_again_) fail("{}, and standard input cannot be read again", error.what());
}

std::string Cluster::status() const {
  const std::lock_guard lock(mutex_);
  Json nodes = Json::array();
  for (const Member& member : shown_) nodes.push_back(describe_member(member));
  return dump_json({{"state", state_}, {"nodes", nodes}});
}

Attendance Cluster::look(const std::set<std::string>& in_use) {
  const auto time_self = [&] {
    if (self_.figures.empty()) self_.figures = measure_figures(recipe_, own_memory_());
  };
  Attendance attendance = roster_.look(in_use, time_self);
  time_self();
  if (in_use.empty()) self_.status.memory = own_memory_();
  std::erase_if(attendance.members, [&](const Member& member) {
    if (roster_.is_self(member) && recipe_.memory.empty()) self_.status.memory = member.status.memory;
    return roster_.is_self(member);
  });
  return attendance;
}

bool Cluster::is_available(const Member& member) {
  const NodeStatus& status = member.status;
  // One that worked for us may not have heard yet that that is over.
  const bool is_busy =
      status.duty && !(ever_enlisted_.contains(status.instance) && status.duty->leader == self_.status.id);
  const std::lock_guard lock(mutex_);
  return !is_busy && Clock::now() >= failures_[status.instance].rests_until;
}

Member Cluster::with_proven_memory(Member member) {
  const std::lock_guard lock(mutex_);
  uint64_t& memory = member.status.memory;
  memory = std::min(memory, failures_[member.status.instance].memory.value_or(memory));
  return member;
}

// Timing every link between nodes would take long, so only those that the best plan so far relies on are.
ClusterPlan Cluster::arrange(const Attendance& attendance, const plan::JobWays& ways) {
  ClusterPlan plan{{}, {self_}};
  for (const Member& member : attendance.members) {
    if (is_available(member)) plan.machines.push_back(with_proven_memory(member));
  }
  std::vector<plan::Candidate> candidates = candidates_of(plan.machines);
  for (const std::vector<plan::Workload> workloads = ways.workloads(candidates);;) {
    plan = {choose(plan.machines, candidates, workloads), plan.machines};
    bool has_learnt = false;
    for (const plan::Arrangement& arrangement : plan.arrangements) {
      for (const auto& [later, earlier] : links_between_nodes(arrangement, workloads[plan.way])) {
        if (candidates[later].node_links.contains(earlier)) continue;
        candidates[later].node_links[earlier] = link_between(plan.machines[later], plan.machines[earlier]);
        has_learnt = true;
      }
    }
    if (!has_learnt) return plan;
  }
}

// A link that is down is tried again for the next plan.
LinkSpeed Cluster::link_between(const Member& caller, const Member& called) {
  const std::pair<std::string, std::string> ends =
      std::minmax(caller.status.instance, called.status.instance);
  if (const auto known = node_links_.find(ends); known != node_links_.end()) return known->second;
  const LinkSpeed speed = time_link_between(network_, caller, called);
  if (std::isfinite(speed.latency)) node_links_[ends] = speed;
  return speed;
}

plan::ClusterPlacement Cluster::choose(const std::vector<Member>& machines,
                                       const std::vector<plan::Candidate>& candidates,
                                       const std::vector<plan::Workload>& ways) const {
  const bool has_prefill_apart = !recipe_.prefill_nodes.empty() && missing_name(machines).empty();
  plan::ClusterPlacement plan = has_prefill_apart
                                    ? with_prefill_apart(candidates, ways, recipe_.prefill_nodes)
                                    : fastest_way(candidates, ways, demands_);
  if (recipe_.force && plan.arrangements.empty())
    plan = fastest_way(candidates, ways, {{plan::LayerSplit::Kind::memory}});
  plan.fits = plan.fits || recipe_.force;
  // Going on matters more than how the job was asked to be placed.
  return plan.fits || !has_begun_ ? plan : fastest_way(candidates, ways, {});
}

std::string Cluster::missing_name(const std::vector<Member>& machines) const {
  std::vector<std::string> names = recipe_.prefill_nodes;
  for (const auto& [name, layers] : demands_.split.manual) {
    if (layers > 0) names.push_back(name);
  }
  for (const Member& member : machines) std::erase(names, member.status.id);
  return names.empty() ? "" : names.front();
}

ClusterPlan Cluster::fitting_first_plan(const plan::JobWays& ways) {
  ClusterPlan plan = first_plan(ways);
  if (plan.fits) return plan;
  if (!plan.arrangements.empty())
    fail_input("this --layer-split does not fit: {}\nChange it, or add --force.", plan.why);
  fail_input("{}.\nAdd a node, raise a --memory, or make the job smaller, as --quantize does.", plan.why);
}

ClusterPlan Cluster::wait_for_plan(const plan::JobWays& ways) {
  for (size_t told_of = 0;; std::this_thread::sleep_for(kLookInterval / 2)) {
    check_stop();
    ClusterPlan plan = arrange(look(), ways);
    if (plan.fits) return plan;
    show(plan.machines, "waiting for a node");
    if (std::exchange(told_of, plan.machines.size()) != plan.machines.size())
      reporter_.warn(plan.why + ".\nWaiting for a node to join.");
  }
}

void Cluster::enlist_for(const ClusterPlan& plan, const plan::Arrangement& arrangement) {
  std::vector<Member> members;
  std::vector<Duty> duties;
  std::vector<std::pair<std::string, uint64_t>> planned = {{self_.status.instance, 0}};
  for (size_t place = 0; place < arrangement.parts.size(); ++place) {
    const plan::Part& part = arrangement.parts[place];
    const Member& member = plan.machines[part.machine];
    const Duty& duty =
        duties_[member.status.instance] = {self_.status.id, task_, part.layers.first, part.layers.end()};
    if (part.machine == 0) continue;
    members.push_back(member);
    duties.push_back(duty);
    planned.emplace_back(member.status.instance, arrangement.peak_bytes[place]);
    ever_enlisted_.insert(member.status.instance);
  }
  links_.push_back(enlist(network_, self_.status, members, duties, recipe_.node_timeout,
                          [this, planned](const RankLost& lost) {
                            note_loss(planned[lost.rank()].first, planned[lost.rank()].second, lost);
                          }));
}

void Cluster::note_loss(const std::string& instance, uint64_t planned_bytes, const RankLost& lost) {
  reporter_.warn(fmt::format("{}. Planning again.", lost.what()));
  const std::lock_guard lock(mutex_);
  state_ = lost.what();
  has_lost_ = true;
  Failures& failures = failures_[instance];
  if (state_.find(kRanOutOfMemory) != std::string::npos) failures.memory = planned_bytes / 4 * 3;
  const Clock::time_point now = Clock::now();
  if (now > failures.rests_until + std::chrono::minutes(1)) failures.count = 0;
  // The first failure may have been a pause, or another machine's fault.
  failures.rests_until = now + std::chrono::seconds((1 << std::min(failures.count++, 8)) - 1) * 4;
}

// Plans again only when a machine appears that the last plan did not have.
void Cluster::watch(const std::stop_token& stop, const plan::JobWays& ways, const ClusterPlan& plan) {
  std::set<std::string> in_use = {self_.status.instance};
  for (const auto& [instance, duty] : duties_) in_use.insert(instance);
  std::set<std::string> considered;
  for (const Member& member : plan.machines) considered.insert(member.status.instance);
  std::string last_complaint;
  std::mutex unshared;
  std::unique_lock lock(unshared);
  std::condition_variable_any sleep;
  while (!sleep.wait_for(lock, stop, kLookInterval, [&] { return stop.stop_requested() || has_lost_; })) {
    try {
      const Attendance attendance = look(in_use);
      std::vector<Member> machines = {self_};
      bool has_news = false;
      for (const Member& member : attendance.members) {
        machines.push_back(member);
        has_news = (is_available(member) && considered.insert(member.status.instance).second) || has_news;
      }
      show(machines, "");
      if (!has_news || has_better_) continue;
      const ClusterPlan other = arrange(attendance, ways);
      for (const plan::Arrangement& arrangement : other.arrangements) {
        for (const plan::Part& part : arrangement.parts) {
          const NodeStatus& status = other.machines[part.machine].status;
          if (!other.fits || in_use.contains(status.instance)) continue;
          reporter_.info(status.id + " has joined, and will be used from the next safe point");
          has_better_ = true;
        }
      }
    } catch (const std::exception& error) {
      // As when a peers file is being edited. The job itself is sound.
      if (std::exchange(last_complaint, error.what()) != error.what())
        reporter_.warn("cannot look for new nodes: " + last_complaint);
    }
  }
}

void Cluster::show(const std::vector<Member>& machines, std::string state) {
  const std::lock_guard lock(mutex_);
  shown_ = machines;
  for (Member& member : shown_) {
    if (duties_.contains(member.status.instance)) member.status.duty = duties_[member.status.instance];
  }
  if (!state.empty()) state_ = std::move(state);
}

void Cluster::check_stop() const {
  const std::atomic<bool>* stop = stop_;
  if (stop != nullptr && *stop) throw WaitStopped("stopped while waiting for a node");
}

}  // namespace shoal::cluster
