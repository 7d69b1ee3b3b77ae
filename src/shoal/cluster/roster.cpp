#include "shoal/cluster/roster.h"

#include <malloc.h>

#include <algorithm>

#include "shoal/base/json.h"
#include "shoal/cluster/discovery.h"

namespace shoal::cluster {
namespace {

// A member, with its addresses as another machine should try them. One on loopback can only have been reached
// from its own machine, which is the leader's.
Json introduction(const NodeStatus& caller, const Member& called) {
  NodeStatus status = called.status;
  status.duty.reset();
  status.news.clear();
  const Address& known = called.route.address;
  if (caller.machine == status.machine) status.addresses = {known};
  if (!known.is_loopback() && std::ranges::count(status.addresses, known) == 0)
    status.addresses.push_back(known);
  return status.to_json();
}

Json ask_member(const Network& network, const Member& member, const Json& question) {
  const std::unique_ptr<Connection> survey = network.call(member.route.address, {{"purpose", "survey"}});
  answer_on(*survey);
  survey->say(question);
  return answer_on(*survey);
}

}  // namespace

Roster::Roster(const Network& network, PeerList peers, NodeStatus self)
    : network_(network), peers_(std::move(peers)), self_(std::move(self)) {}

std::vector<Address> Roster::wanted_peers(std::vector<Absentee>& absentees) const {
  if (!peers_.is_given()) {
    Sightings sightings = seek_nodes(network_.key());
    for (const std::string& host : sightings.strangers)
      absentees.push_back({host, "it has another cluster key", true});
    return std::move(sightings.nodes);
  }
  std::vector<Address> wanted = peers_.addresses;
  if (!peers_.file.empty()) std::ranges::copy(read_peers_file(peers_.file), std::back_inserter(wanted));
  return wanted;
}

Attendance Roster::look(const std::set<std::string>& in_use, const std::function<void()>& meanwhile) {
  Attendance attendance;
  const std::vector<Address> wanted = wanted_peers(attendance.absentees);
  std::vector<Reply> questions;
  for (size_t peer = 0; peer < wanted.size(); ++peer) {
    for (const Address& address : wanted[peer].resolved()) {
      questions.push_back({address, peer, status_if_in_use(address, in_use)});
    }
  }
  std::vector<Reply> replies;
  for (auto& reply : start_each(questions, [this](const Reply& question) { return ask(question); }))
    replies.push_back(reply.get());
  time_newcomers(replies, meanwhile);

  std::set<size_t> answered;
  std::set<Address> accounted_for;
  std::set<std::string> listed;
  for (const Reply& reply : replies) {
    if (!reply.status || !known_.contains(reply.status->instance)) continue;
    answered.insert(reply.peer);
    accounted_for.insert(reply.status->addresses.begin(), reply.status->addresses.end());
    instance_at_[reply.address] = reply.status->instance;
    Member& member = known_[reply.status->instance];
    member.status.id = std::exchange(member.status, *reply.status).id;
    if (listed.insert(member.status.instance).second) attendance.members.push_back(member);
  }
  for (size_t peer = 0; peer < wanted.size(); ++peer) {
    Absentee absentee{wanted[peer].text(), "no address is known for that name"};
    bool is_elsewhere = answered.contains(peer);
    for (const Reply& reply : replies) {
      if (reply.peer != peer) continue;
      is_elsewhere = is_elsewhere || accounted_for.contains(reply.address);
      if (absentee.is_refusal) continue;
      absentee.why = reply.status ? "it stopped answering" : reply.failure.why;
      absentee.is_refusal = reply.failure.is_refusal;
    }
    if (!is_elsewhere && (peers_.is_given() || absentee.is_refusal)) attendance.absentees.push_back(absentee);
  }
  if (!peers_.is_given())
    std::ranges::sort(attendance.members, {}, [](const Member& one) { return one.status.id; });
  return attendance;
}

std::optional<NodeStatus> Roster::status_if_in_use(const Address& address,
                                                   const std::set<std::string>& in_use) const {
  const auto heard = instance_at_.find(address);
  if (heard == instance_at_.end() || !in_use.contains(heard->second)) return std::nullopt;
  return known_.at(heard->second).status;
}

bool Roster::is_self(const Member& member) const {
  return member.status.machine == self_.machine && member.status.id == self_.id &&
         member.status.device == "cpu" && self_.device == "cpu";
}

Roster::Reply Roster::ask(Reply question) const {
  if (question.status) return question;
  try {
    Json greeting = {{"purpose", "survey"}, {"caller", self_.instance}};
    if (!news_.empty()) greeting["news"] = news_;
    question.status = NodeStatus::from_json(answer_on(*network_.call(question.address, greeting)));
  } catch (const Refused& refusal) {
    question.failure = {.why = refusal.what(), .is_refusal = true};
  } catch (const ConnectionLost& lost) {
    question.failure = {.why = lost.what()};
  }
  return question;
}

// Links are timed first; then machines, all at once, as they will work. A known member's link is timed again
// if it no longer answers on its route.
void Roster::time_newcomers(const std::vector<Reply>& replies, const std::function<void()>& meanwhile) {
  const bool are_stale = std::exchange(are_stale_, false);
  std::map<std::string, std::vector<Address>> addresses;
  for (const Reply& reply : replies) {
    if (reply.status) addresses[reply.status->instance].push_back(reply.address);
  }
  std::vector<std::pair<NodeStatus, std::vector<Address>>> unrouted;
  for (const Reply& reply : replies) {
    if (!reply.status) continue;
    std::vector<Address> live = std::exchange(addresses[reply.status->instance], {});
    const auto known = known_.find(reply.status->instance);
    const bool has_route = known != known_.end() && std::ranges::count(live, known->second.route.address) > 0;
    if (!live.empty() && (are_stale || !has_route)) unrouted.emplace_back(*reply.status, std::move(live));
  }
  auto routes = start_each(unrouted, [this](const auto& node) {
    return network_.fastest_route(node.second, node.first.instance, true);
  });
  std::vector<Member> newcomers;
  for (size_t i = 0; i < unrouted.size(); ++i) {
    try {
      const Route route = routes[i].get();
      const auto known = known_.find(unrouted[i].first.instance);
      if (known != known_.end()) known->second.route = route;
      if (known == known_.end() || are_stale) newcomers.push_back({unrouted[i].first, "", route});
    } catch (const ConnectionLost&) {  // NOLINT(bugprone-empty-catch): look() lists it as absent
    }
  }
  auto figures = start_each(newcomers, [this](const Member& member) {
    return ask_member(network_, member, {{"ask", "figures"}}).at("figures").get<std::string>();
  });
  if (meanwhile && !newcomers.empty()) meanwhile();
  for (size_t i = 0; i < newcomers.size(); ++i) {
    try {
      Member member{newcomers[i].status, figures[i].get(), newcomers[i].route};
      const auto known = known_.find(member.status.instance);
      member.status.id = known != known_.end() ? known->second.status.id : unused_id(member.status, replies);
      known_[member.status.instance] = member;
    } catch (const ConnectionLost&) {  // NOLINT(bugprone-empty-catch): as above
    }
  }
}

// Machines that were installed from one image share a host name.
std::string Roster::unused_id(const NodeStatus& status, const std::vector<Reply>& replies) const {
  const auto is_taken = [&](const std::string& id) {
    return (id == self_.id && !is_self({status})) || std::ranges::any_of(replies, [&](const Reply& reply) {
             return reply.status && known_.contains(reply.status->instance) &&
                    known_.at(reply.status->instance).status.id == id;
           });
  };
  std::string id = status.id;
  for (int number = 2; is_taken(id); ++number) id = fmt::format("{}-{}", status.id, number);
  return id;
}

LinkSpeed time_link_between(const Network& network, const Member& caller, const Member& called) {
  try {
    const Json speed =
        ask_member(network, caller, {{"ask", "link"}, {"to", introduction(caller.status, called)}});
    return {speed.at("latency"), speed.at("bytes_per_second")};
  } catch (const ConnectionLost&) {
    return kNoLink;
  }
}

std::shared_ptr<NodeLinks> enlist(const Network& network, const NodeStatus& self, const Enlistment& asked) {
  ::malloc_trim(0);  // what planning freed is of no use to the connections' threads
  std::vector<std::string> ids = {self.id};
  for (const Member& member : asked.members) ids.push_back(member.status.id);
  auto links = std::make_shared<NodeLinks>(0, std::move(ids), asked.on_loss, asked.on_notice);
  for (int rank = 1; rank < links->size(); ++rank) {
    const Member& member = asked.members[rank - 1];
    Json ranks = Json::array({self.to_json()});
    for (const Member& other : asked.members) ranks.push_back(introduction(member.status, other));
    Json greeting = {
        {"purpose", "job"}, {"job", asked.job},           {"rank", rank},
        {"ranks", ranks},   {"patience", asked.patience}, {"duty", asked.duties[rank - 1].to_json()}};
    if (!asked.collects.empty()) greeting["collects"] = asked.collects;
    links->attach(rank, network.call(member.route.address, greeting, asked.patience));
  }
  for (int rank = 1; rank < links->size(); ++rank) links->receive(rank, Channel::control);
  return links;
}

}  // namespace shoal::cluster
