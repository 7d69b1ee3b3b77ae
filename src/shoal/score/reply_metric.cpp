#include "shoal/score/reply_metric.h"

#include <fmt/core.h>

namespace shoal::score {

void ReplyMetric::add(const Json& record) {
  const auto [status, reply] = read_reply(record);
  const bool has_failed = status == Reply::Status::failed;
  failed_ += has_failed ? 1 : 0;
  if (has_failed && !record.contains("target_message")) {
    count(false);  // a line that could not be read
  } else if (const std::optional<Answer> target = read_target(record)) {
    const bool is_read = status == Reply::Status::read;
    unreadable_ += status == Reply::Status::unreadable ? 1 : 0;
    empty_ += is_read && reply.content.empty() && reply.calls.empty() ? 1 : 0;
    count(judge(reply, *target, record) && is_read);
  } else {
    ++without_target_;
  }
}

void ReplyMetric::count(bool is_right) {
  ++examples_;
  right_ += is_right ? 1 : 0;
}

Json ReplyMetric::result(Reporter& reporter) {
  const int64_t records = examples_ + without_target_;
  if (failed_ > 0)
    reporter.warn(
        fmt::format("the requests of {} of {} records failed, and count as wrong", failed_, records));
  if (without_target_ > 0)
    reporter.warn(
        fmt::format("the scores leave out {} of {} records, which have no target", without_target_, records));
  return {{"accuracy", ratio(right_, examples_)},    {"number_of_examples", examples_},
          {"number_of_parsing_errors", unreadable_}, {"number_of_generation_errors", empty_},
          {"number_of_failed_requests", failed_},    {"number_without_target", without_target_}};
}

}  // namespace shoal::score
