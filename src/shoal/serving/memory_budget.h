// The memory that a server's clients share: their bodies, prompts, grammars and replies.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace shoal::serving {

// Usable from many threads at once.
class MemoryBudget {
 public:
  explicit MemoryBudget(uint64_t size) : size_(size) {}

  uint64_t size() const { return size_; }
  uint64_t used() const { return used_; }
  // The most that one request may have. It gets that much unless others hold over a quarter.
  uint64_t largest_lease() const { return size_ / 8 * 3; }

 private:
  friend class Lease;

  uint64_t size_;
  std::atomic<uint64_t> used_ = 0;
};

// A part of the budget, until it is destroyed. It can grow only to half of what the others leave, so large
// ones never shut out small ones.
class Lease {
 public:
  explicit Lease(std::shared_ptr<MemoryBudget> budget) : budget_(std::move(budget)) {}
  Lease(Lease&& other) noexcept;
  Lease& operator=(Lease&&) = delete;
  ~Lease();

  uint64_t bytes() const { return bytes_; }

  // False, and it stays as it was, if there is no room. It can always shrink.
  bool try_resize(uint64_t bytes);
  // For memory that has been taken already.
  void resize(uint64_t bytes);
  // Throws ParameterError: with status 400 if there will never be room, and with 429 if there is none now.
  void grow(uint64_t more);

 private:
  std::shared_ptr<MemoryBudget> budget_;
  uint64_t bytes_ = 0;
};

}  // namespace shoal::serving
