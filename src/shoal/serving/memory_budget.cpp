#include "shoal/serving/memory_budget.h"

#include <algorithm>
#include <utility>

#include "shoal/base/wording.h"
#include "shoal/serving/response.h"

namespace shoal::serving {

Lease::Lease(Lease&& other) noexcept
    : budget_(std::move(other.budget_)), bytes_(std::exchange(other.bytes_, 0)) {}

Lease::~Lease() {
  if (budget_) resize(0);
}

bool Lease::try_resize(uint64_t bytes) {
  uint64_t used = budget_->used_;
  do {
    const uint64_t left = budget_->size_ - std::min(used - bytes_, budget_->size_);
    if (bytes > bytes_ && bytes > left / 2) return false;
  } while (!budget_->used_.compare_exchange_weak(used, used - bytes_ + bytes));
  bytes_ = bytes;
  return true;
}

void Lease::resize(uint64_t bytes) { budget_->used_ += bytes - std::exchange(bytes_, bytes); }

void Lease::grow(uint64_t more) {
  if (bytes_ + more > budget_->largest_lease()) {
    throw ParameterError(
        "",
        fmt::format(
            "this request needs {} of memory or more, and the server's --memory leaves {} for one. A shorter "
            "body, fewer answers, tokens or log-probabilities, or a stream all need less",
            human_bytes(bytes_ + more), human_bytes(budget_->largest_lease())),
        "memory_limit_exceeded");
  }
  if (!try_resize(bytes_ + more))
    throw ParameterError("", "other requests hold the memory that this one needs; try again shortly",
                         "memory_full", 429);
}

}  // namespace shoal::serving
