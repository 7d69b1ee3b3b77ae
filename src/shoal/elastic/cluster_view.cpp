#include "shoal/elastic/cluster_view.h"

#include <algorithm>
#include <cmath>

#include "shoal/base/wording.h"
#include "shoal/elastic/machines.h"

namespace shoal::cluster {
namespace {

constexpr size_t kMostNewsBytes = 1 << 20;
constexpr size_t kMostShownBytes = 300;
constexpr size_t kMostShownLinks = 256;
constexpr size_t kMostCurvePoints = 400;
constexpr size_t kMostShownJobs = 64;
constexpr size_t kMostEndedJobs = 3;
constexpr int64_t kLooksUntilEnded = 3;  // so that one answer which is late does not end a job
constexpr int64_t kLooksUntilForgotten = 600;
constexpr double kMostShownNumber = 1e15;

Json shown_text(const Json& value) {
  return value.is_string() ? Json(abridged(value.get<std::string>(), kMostShownBytes)) : Json();
}

Json shown_number(const Json& value, double least = 0) {
  const bool is_sane =
      value.is_number() && value.get<double>() >= least && value.get<double>() <= kMostShownNumber;
  return is_sane ? value : Json();
}

Json shown_count(const Json& value) { return value.is_number_integer() ? shown_number(value) : Json(); }

Json shown_layers(const Json& layers) {
  const bool is_range = layers.is_array() && layers.size() == 2 && !shown_count(layers[0]).is_null() &&
                        !shown_count(layers[1]).is_null() && layers[0] <= layers[1];
  return is_range ? layers : Json();
}

Json shown_links(const Json& links) {
  Json shown = Json::array();
  if (!links.is_array()) return shown;
  for (const Json& link : links) {
    if (!member(link, "to").is_string() || shown.size() == kMostShownLinks) continue;
    shown.push_back({{"to", shown_text(link["to"])},
                     {"bytes_per_second", shown_number(member(link, "bytes_per_second"))},
                     {"latency_seconds", shown_number(member(link, "latency_seconds"))}});
  }
  return shown;
}

// With every key of describe_member.
Json shown_machine(const Json& machine) {
  Json shown = {{"layers", shown_layers(member(machine, "layers"))},
                {"links", shown_links(member(machine, "links"))}};
  for (const char* key : {"id", "address", "device", "task", "leader"})
    shown[key] = shown_text(member(machine, key));
  for (const char* key : {"cores", "free_bytes", "used_bytes", "load", "gflops", "memory_bytes_per_second",
                          "link_bytes_per_second", "latency_seconds"}) {
    shown[key] = shown_number(member(machine, key));
  }
  return shown;
}

// Null unless it names its leader.
Json shown_news(const std::string& text) {
  const Json news = text.size() <= kMostNewsBytes ? json_or_null(text) : Json();
  if (!member(member(news, "machine"), "id").is_string()) return {};
  return {{"id", shown_text(member(news, "id"))},
          {"machine", shown_machine(news["machine"])},
          {"task", shown_text(member(news, "task"))},
          {"state", shown_text(member(news, "state"))},
          {"step", shown_count(member(news, "step"))},
          {"steps", shown_count(member(news, "steps"))},
          {"loss", shown_number(member(news, "loss"), -kMostShownNumber)},
          {"seconds_left", shown_number(member(news, "seconds_left"))}};
}

bool is_same_task(const Json& news, const Json& other) {
  return news["machine"]["id"] == other["machine"]["id"] && news["task"] == other["task"];
}

// A node may be heard with another leader's news, and then only its duty says whom it works for.
bool works_for(const Json& node, const Json& news) {
  return node["leader"] == news["machine"]["id"] && node["task"] == news["task"] &&
         (node["job"].is_null() || node["job"] == news["id"]);
}

}  // namespace

void ClusterView::update(const Attendance& attendance) {
  ++looks_;
  problem_.clear();
  nodes_ = absent_ = Json::array();
  for (const Absentee& absentee : attendance.absentees)
    absent_.push_back({{"address", shown_text(absentee.address)}, {"why", shown_text(absentee.why)}});
  for (const Member& member : attendance.members) {
    Json news = shown_news(member.status.news);
    try {
      Json node = shown_machine(describe_member(member));
      node["job"] = nullptr;
      if (!news.is_null() && works_for(node, news)) node["job"] = news["id"];
      nodes_.push_back(std::move(node));
    } catch (const std::exception& error) {
      absent_.push_back({{"address", member.route.address.text()}, {"why", shown_text(error.what())}});
    }
    if (!news.is_null()) hear(std::move(news));
  }
  note_who_has_gone();
  for (Job& job : jobs_) {
    if (job.heard_at == looks_) extend_curve(job);
    const auto is_at_work = [&](const Json& node) { return works_for(node, job.news); };
    if (is_running(job) && std::ranges::any_of(nodes_, is_at_work)) job.heard_at = looks_;
  }
  const auto has_ended = [&](const Job& job) { return !is_running(job); };
  while (std::cmp_greater(std::ranges::count_if(jobs_, has_ended), kMostEndedJobs))
    jobs_.erase(std::ranges::min_element(jobs_, {}, &Job::heard_at));
}

// One machine may lead two jobs with one task, as in a sweep; but a job that has ended is resumed under a new
// id. Nodes are told at different moments, so within one look the furthest step is the latest.
void ClusterView::hear(Json news) {
  auto job = std::ranges::find_if(jobs_, [&](const Job& known) {
    return is_running(known) && is_same_task(known.news, news) && known.news["id"] == news["id"];
  });
  if (job == jobs_.end()) {
    job = std::ranges::find_if(
        jobs_, [&](const Job& known) { return !is_running(known) && is_same_task(known.news, news); });
  }
  if (job == jobs_.end()) {
    if (jobs_.size() < kMostShownJobs) jobs_.push_back({.news = std::move(news), .heard_at = looks_});
    return;
  }
  if (job->heard_at < looks_ || news["step"] > job->news["step"]) job->news = std::move(news);
  job->heard_at = looks_;
}

// Steps that are done again replace what was seen of them.
void ClusterView::extend_curve(Job& job) {
  if (job.news["step"].is_null()) return;
  const auto step = job.news["step"].get<int64_t>();
  std::erase_if(job.curve, [&](const auto& point) { return point.first >= step; });
  if (job.curve.empty()) job.stride = 1;
  if (job.news["loss"].is_null()) return;
  const size_t size = job.curve.size();
  if (size >= 2 && job.curve[size - 1].first - job.curve[size - 2].first < job.stride) job.curve.pop_back();
  job.curve.emplace_back(step, job.news["loss"].get<double>());
  if (job.curve.size() <= kMostCurvePoints) return;
  for (size_t i = 0; 2 * i < job.curve.size(); ++i) job.curve[i] = job.curve[2 * i];
  job.curve.resize((job.curve.size() + 1) / 2);
  job.stride = (step - job.curve.front().first) / std::ssize(job.curve);
}

// A node that was found by broadcast is otherwise just not there.
void ClusterView::note_who_has_gone() {
  for (const Json& node : nodes_) seen_[node["id"]] = {text_member(node, "address"), looks_};
  std::erase_if(seen_,
                [&](const auto& entry) { return looks_ - entry.second.seen_at > kLooksUntilForgotten; });
  for (const auto& [id, sighting] : seen_) {
    const auto is_there = [&address = sighting.address](const Json& one) {
      return one["address"] == address;
    };
    if (sighting.seen_at == looks_ || std::ranges::any_of(nodes_, is_there)) continue;
    const auto listed = std::ranges::find_if(absent_, is_there);
    if (listed != absent_.end()) {
      (*listed)["id"] = id;
    } else {
      absent_.push_back({{"address", sighting.address}, {"why", "it stopped answering"}, {"id", id}});
    }
  }
}

bool ClusterView::is_running(const Job& job) const { return looks_ - job.heard_at < kLooksUntilEnded; }

Json ClusterView::to_json() const {
  Json jobs = Json::array();
  for (const Job& job : jobs_) {
    jobs.push_back(job.news);
    jobs.back().update({{"running", is_running(job)}, {"curve", job.curve}});
  }
  return {{"nodes", nodes_},
          {"absent", absent_},
          {"jobs", jobs},
          {"has_looked", looks_ > 0},
          {"problem", problem_.empty() ? Json() : shown_text(problem_)}};
}

}  // namespace shoal::cluster
