#include "shoal/score/reply_metric.h"

#include <fmt/core.h>

namespace shoal::score {

void ReplyMetric::add(const Json& record) {
  const auto [status, reply] = read_reply(record);
  if (status == Reply::Status::failed) {
    ++failed_;
  } else if (const std::optional<Answer> target = read_target(record)) {
    const bool is_read = status == Reply::Status::read;
    unreadable_ += is_read ? 0 : 1;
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
  const auto left_out = [&](int64_t count, std::string_view why) {
    if (count == 0) return;
    reporter.warn(fmt::format("the scores leave out {} of {} records, {}", count,
                              examples_ + failed_ + without_target_, why));
  };
  left_out(failed_, "whose requests failed");
  left_out(without_target_, "which have no target");
  return {{"accuracy", ratio(right_, examples_)},    {"number_of_examples", examples_},
          {"number_of_parsing_errors", unreadable_}, {"number_of_generation_errors", empty_},
          {"number_of_failed_requests", failed_},    {"number_without_target", without_target_}};
}

}  // namespace shoal::score
