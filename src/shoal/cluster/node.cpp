#include "shoal/cluster/node.h"

#include <malloc.h>

#include "shoal/base/json.h"
#include "shoal/base/wording.h"

namespace shoal::cluster {
namespace {

constexpr auto kNodePoll = std::chrono::milliseconds(20);
// A job that has lost its leader stops only when its pass is over.
constexpr auto kLongestHandOver = std::chrono::minutes(2);
constexpr double kKeptSeconds = 600;
constexpr double kNewsSeconds = 5;

Address numeric_listen_address(const Address& asked) {
  const std::vector<Address> found = asked.resolved();
  if (found.empty()) fail_input("--listen: no address is known for '{}'", asked.host);
  const auto ipv4 =
      std::ranges::find_if(found, [](const Address& one) { return !one.text().starts_with('['); });
  return ipv4 != found.end() ? *ipv4 : found.front();
}

}  // namespace

Node::Node(const Network& network, NodeOptions options, Reporter& reporter)
    : network_(network),
      options_(std::move(options)),
      reporter_(reporter),
      self_(NodeStatus::of_this_process(options_.id, options_.cores)) {
  options_.listen = numeric_listen_address(options_.listen);
  listener_ = network.rpc().listen(options_.listen.text());
  if (!listener_) {
    fail_input(
        "cannot listen on {}: the port is taken, or the address is not this machine's; choose another with "
        "--listen",
        options_.listen.text());
  }
  options_.listen.port = listener_->port();
  if (options_.is_announced) announcer_.emplace(network.key(), options_.listen);
}

Node::~Node() = default;

void Node::run(const std::atomic<bool>& stop) {
  while (!stop || !can_stop()) {
    if (const std::lock_guard lock(mutex_); kept_ && kept_->age.seconds() > kKeptSeconds) kept_.reset();
    std::unique_ptr<RpcStream> stream = listener_->accept(100);
    std::erase_if(calls_, [](const auto& call) {
      return call.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    if (!stream) continue;
    calls_.push_back(std::async(std::launch::async, [this, stream = std::move(stream)]() mutable {
      try {
        take_call(std::make_unique<Connection>(std::move(stream), 2 * Network::kDialSeconds));
      } catch (const ConnectionLost&) {  // NOLINT(bugprone-empty-catch): that is how a survey ends
      } catch (const std::exception& error) {
        reporter_.warn(fmt::format("a call failed: {}", error.what()));
      }
    }));
  }
  announcer_.reset();
  calls_.clear();
}

bool Node::can_stop() {
  const std::lock_guard lock(mutex_);
  const bool has_told = std::exchange(is_stopping_, true);
  changed_.notify_all();
  if (!job_ || job_->links->loss()) return true;
  if (!job_->collects && (!job_->duty.is_handed_over || !job_->links->has_had_commands())) {
    job_->links->abandon(std::string(kNodeStopped));
    return true;
  }
  if (!has_told) reporter_.info("Handing over to " + job_->duty.leader + ", after the step in progress");
  // Until the leader's connection is attached, this goes nowhere.
  job_->links->notify({{"leaves", true}});
  return false;
}

void Node::hear_news(const Json& message) {
  if (!message.contains("news")) return;
  const std::lock_guard lock(news_mutex_);
  news_ = message["news"];
  news_age_ = {};
}

void Node::take_call(std::unique_ptr<Connection> connection) {
  const Json greeting = connection->hear();
  const std::string version = greeting.value("version", "of no known version");
  if (version != cluster_version()) {
    reporter_.warn(
        fmt::format("refused a machine that runs shoal {:.40}; this is {}", version, cluster_version()));
    connection->say({{"version", cluster_version()}});
  } else if (greeting.at("purpose") == "job") {
    work(std::move(connection), greeting);
  } else if (greeting.at("purpose") == "link") {
    accept_link(std::move(connection), greeting);
  } else {
    if (!status().duty) hear_news(greeting);  // at work, it speaks of its own job
    if (const std::lock_guard lock(mutex_); kept_ && kept_->leader_instance == greeting.value("caller", ""))
      kept_->age = {};
    answer_survey(*connection);
  }
}

void Node::answer_survey(Connection& connection) {
  connection.say(status().to_json());
  for (;;) {
    const Json question = connection.hear();
    if (question.at("ask") == "figures") {
      connection.say({{"figures", figures()}});
    } else if (question.at("ask") == "link") {
      connection.say(time_link_to(NodeStatus::from_json(question.at("to"))));
    } else {
      connection.say(Json::object());
    }
  }
}

Json Node::time_link_to(const NodeStatus& other) const {
  try {
    const LinkSpeed speed = network_.fastest_route(other.addresses, other.instance, true).speed;
    return {{"latency", speed.latency}, {"bytes_per_second", speed.bytes_per_second}};
  } catch (const ConnectionLost& lost) {
    return {{"error", lost.what()}};
  }
}

void Node::work(std::unique_ptr<Connection> leader, const Json& greeting) {
  leader->set_patience(greeting.at("patience"));
  std::shared_ptr<NodeLinks> links;
  try {
    links = begin_job(greeting);
  } catch (const Error& error) {
    leader->say({{"lost", greeting.at("rank")}, {"message", error.what()}});
    return;
  }
  std::optional<Remains> remains;
  std::optional<Kept> kept = take_kept();
  try {
    links->attach(0, std::move(leader));
    if (const auto wanted = greeting.find("collects"); wanted != greeting.end()) {
      if (!kept || *wanted != kept->job) fail("it no longer has the job's state");
      links->send(0, Channel::control, "");
      kept->remains.hand_over(links);
    } else {
      kept.reset();
      link_up(*links, greeting);
      links->send(0, Channel::control, "");  // ready
      options_.follow(links, remains);
    }
    // The others may still need our connections to be open.
    while (!links->loss()) std::this_thread::sleep_for(kNodePoll);
  } catch (const std::exception& error) {
    links->abandon(error.what());
  }
  if (remains) kept = {greeting["job"], greeting["ranks"][0].at("instance"), std::move(*remains)};
  if (links->is_dismissed() && !remains) kept.reset();
  ::malloc_trim(0);
  reporter_.info(fmt::format(
      "{}, after {} of traffic. Waiting for the next.",
      links->is_dismissed() ? "The job ended" : fmt::format("The job broke off ({})", links->loss()->what()),
      human_bytes(links->bytes_moved())));
  const std::lock_guard lock(mutex_);
  job_.reset();
  kept_ = std::move(kept);
  changed_.notify_all();
}

std::optional<Node::Kept> Node::take_kept() {
  const std::lock_guard lock(mutex_);
  return std::exchange(kept_, {});
}

std::shared_ptr<NodeLinks> Node::begin_job(const Json& greeting) {
  const Json& ranks = greeting.at("ranks");
  std::vector<std::string> ids;
  for (const Json& entry : ranks) ids.push_back(entry.at("id"));
  const int rank = greeting.at("rank");
  if (rank < 1 || rank >= std::ssize(ids) || ranks[rank].at("instance") != self_.instance)
    fail("{} has been restarted", self_.id);
  Job job{greeting.at("job"), ranks[0].at("instance"), Duty::from_json(greeting.at("duty")),
          std::make_shared<NodeLinks>(rank, std::move(ids), nullptr,
                                      [this](int, const Json& notice) { hear_news(notice); })};

  job.collects = greeting.contains("collects");

  std::unique_lock lock(mutex_);
  if (job_ && job_->leader_instance == job.leader_instance) job_->links->lose(0, "it has planned again");
  if (job_ && job_->links->loss())
    changed_.wait_for(lock, kLongestHandOver, [&] { return !job_ || is_stopping_; });
  if (is_stopping_) fail("{} is stopping", self_.id);
  if (job_) fail("{} is busy with a job of {}", self_.id, job_->duty.leader);
  reporter_.info(
      fmt::format("Working for {}: {}, layers {}", job.duty.leader, job.duty.task, job.duty.layers()));
  job_ = std::move(job);
  changed_.notify_all();
  return job_->links;
}

// Of the nodes that it exchanges with, each calls those of lower rank, and is called by the others.
void Node::link_up(NodeLinks& links, const Json& greeting) {
  const Duty duty = Duty::from_json(greeting["duty"]);
  const auto is_wanted = [&](int peer) { return duty.links.contains(greeting["ranks"][peer].at("id")); };
  for (int peer = 1; peer < links.rank() && !links.loss(); ++peer) {
    if (!is_wanted(peer)) continue;
    const NodeStatus other = NodeStatus::from_json(greeting["ranks"][peer]);
    try {
      const Route route = network_.fastest_route(other.addresses, other.instance, false);
      links.attach(peer, network_.call(route.address,
                                       {{"purpose", "link"},
                                        {"job", greeting["job"]},
                                        {"rank", links.rank()},
                                        {"patience", greeting["patience"]}},
                                       greeting["patience"]));
    } catch (const ConnectionLost& lost) {
      links.lose(peer, lost.what());
    }
  }
  // If one of those has died, or cannot get through, the leader hears of it and tells us.
  for (int peer = links.rank() + 1; peer < links.size(); ++peer) {
    while (is_wanted(peer) && !links.is_attached(peer) && !links.loss())
      std::this_thread::sleep_for(kNodePoll / 10);
  }
}

void Node::accept_link(std::unique_ptr<Connection> connection, const Json& greeting) {
  connection->set_patience(greeting.at("patience"));
  connection->keep_quiet();
  std::shared_ptr<NodeLinks> links;
  {
    std::unique_lock lock(mutex_);
    const auto id = greeting.at("job").get<std::string>();
    const auto is_its_job = [&] { return job_ && job_->id == id; };
    connection->count_waiter(1);
    while (!is_its_job() && !is_stopping_ && !connection->has_ended()) changed_.wait_for(lock, kNodePoll);
    connection->count_waiter(-1);
    if (!is_its_job()) return;
    links = job_->links;
  }
  links->attach(greeting.at("rank"), std::move(connection));
}

NodeStatus Node::status() {
  NodeStatus status = self_;
  status.memory = options_.memory();
  status.device = options_.device;
  if (options_.listen.is_wildcard()) {
    for (const Interface& interface : local_interfaces())
      status.addresses.push_back({interface.host, options_.listen.port});
  } else {
    status.addresses = {options_.listen};
  }
  std::erase_if(status.addresses, [](const Address& address) { return address.is_loopback(); });
  if (const std::lock_guard lock(news_mutex_); news_age_.seconds() < kNewsSeconds) status.news = news_;
  const std::lock_guard lock(mutex_);
  load_.read_into(status);
  if (job_ && !job_->links->loss()) status.duty = job_->duty;
  if (job_) status.kept = {job_->id};
  if (kept_) status.kept = {kept_->job, kept_->remains.step};
  return status;
}

// Timed again for each job, since a machine's owner may have started or ended other work.
std::string Node::figures() {
  const bool is_busy = status().duty.has_value();
  const std::lock_guard lock(measuring_);
  const bool is_stale = std::chrono::steady_clock::now() - measured_ > std::chrono::seconds(10);
  if (figures_.empty() || (is_stale && !is_busy)) {
    figures_ = options_.measure();
    measured_ = std::chrono::steady_clock::now();
  }
  return figures_;
}

}  // namespace shoal::cluster
