#include "shoal/backends/shape/shape_backend.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/pfr/core.hpp>

#include "shoal/backends/shape/paper_arena.h"

namespace shoal {
namespace {

// Fields are found by reflection, so that none can be left out of the record.
template <class T>
void describe(const T& value, std::string& line) {
  if constexpr (std::is_same_v<T, Tensor>) {
    line += value ? fmt::format(" {}{}", name_of(value.dtype()), to_string(value.shape())) : " -";
  } else if constexpr (std::is_same_v<T, Group>) {
    describe(value.size(), line);
  } else if constexpr (std::is_enum_v<T>) {
    describe(static_cast<int>(value), line);
  } else if constexpr (std::is_arithmetic_v<T>) {
    line += fmt::format(" {}", value);
  } else if constexpr (std::is_aggregate_v<T>) {
    boost::pfr::for_each_field(value, [&](const auto& field) { describe(field, line); });
  } else {
    line += " (";
    for (const auto& item : value) describe(item, line);
    line += " )";
  }
}

UpdatedBytes updated_by(const op::AdamW& update) {
  UpdatedBytes bytes;
  for (const op::AdamWSlot& slot : update.slots) {
    bytes.gradients += slot.grad.byte_size();
    bytes.state +=
        slot.mean.byte_size() + slot.variance.byte_size() + (slot.rounded ? slot.master.byte_size() : 0);
  }
  return bytes;
}

// Large tensors travel in messages of a megabyte, of which a rank holds about two for each peer.
size_t bytes_in_flight(const Work& work) {
  const size_t most = work.peer ? SIZE_MAX : static_cast<size_t>(work.group.size() - 1) << 21;
  return std::min(static_cast<size_t>(work.sent_bytes), most);
}

}  // namespace

struct ShapeBackend::Usage {
  size_t live = 0;
  size_t peak = 0;
  size_t mapped = 0;
  PaperArena arena;
};

class ShapeBackend::CountedBuffer final : public Buffer {
 public:
  CountedBuffer(std::shared_ptr<Usage> usage, size_t bytes, bool is_mapped)
      : usage_(std::move(usage)), bytes_(bytes), is_mapped_(is_mapped) {
    acquire();
  }
  ~CountedBuffer() override { release(); }
  CountedBuffer(const CountedBuffer&) = delete;
  CountedBuffer& operator=(const CountedBuffer&) = delete;

  void acquire() {
    if (place_) return;
    place_ = is_mapped_ ? 0 : usage_->arena.allocate(bytes_);
    usage_->mapped += is_mapped_ ? bytes_ : 0;
    usage_->live += bytes_;
    usage_->peak = std::max(usage_->peak, usage_->live);
  }

  void release() {
    if (!place_) return;
    if (!is_mapped_) usage_->arena.release(*place_, bytes_);
    usage_->mapped -= is_mapped_ ? bytes_ : 0;
    usage_->live -= bytes_;
    place_.reset();
  }

 private:
  std::shared_ptr<Usage> usage_;
  size_t bytes_;
  bool is_mapped_;
  std::optional<uintptr_t> place_;
};

ShapeBackend::ShapeBackend() : usage_(std::make_shared<Usage>()) {}

ShapeBackend::ShapeBackend(const Expected& expected)
    : usage_(std::make_shared<Usage>()), expected_(expected) {}

Tensor ShapeBackend::empty(DType dtype, Shape shape) {
  auto buffer = std::make_shared<CountedBuffer>(usage_, held_size_of(dtype, shape), false);
  return {dtype, std::move(shape), std::move(buffer)};
}

Tensor ShapeBackend::upload(const HostTensor& values, DType dtype) { return empty(dtype, values.shape); }

Tensor ShapeBackend::share(const HostTensor& values, DType dtype) {
  if (is_quantized(dtype) || (values.dtype != dtype && values.dtype != DType::bf16))
    return empty(dtype, values.shape);
  return {values.dtype, values.shape,
          std::make_shared<CountedBuffer>(usage_, byte_size_of(values.dtype, values.shape), true)};
}

HostTensor ShapeBackend::download(const Tensor& tensor) {
  const auto zeros = std::make_shared<std::string>(tensor.byte_size(), '\0');
  return {tensor.dtype(), tensor.shape(), *zeros, zeros};
}

void ShapeBackend::run(const op::Operation& operation) {
  if (!expected_) {
    std::visit([this](const auto& op) { describe(op, record_.emplace_back(op.kName)); }, operation);
    return;
  }
  add_work(operation, *expected_, work_);
  message_bytes_ = std::max(message_bytes_, bytes_in_flight(work_.back()));
  if (const auto* update = std::get_if<op::AdamW>(&operation)) updated_ = updated_by(*update);
  std::vector<std::pair<uintptr_t, size_t>> scratch;
  for (const size_t bytes : scratch_bytes(operation, *expected_)) {
    if (bytes > 0) scratch.emplace_back(usage_->arena.allocate(bytes), bytes);
  }
  for (const auto& [place, bytes] : scratch) usage_->arena.release(place, bytes);
}

Backend::Ticket ShapeBackend::start(const op::Operation& operation) {
  run(operation);
  if (!expected_) return 0;
  work_.back().lane = Work::Lane::background;
  return work_.back().ticket = ++last_ticket_;
}

void ShapeBackend::finish(Ticket ticket) {
  if (ticket != 0) work_.push_back({.lane = Work::Lane::wait, .ticket = ticket});
}

void ShapeBackend::release(const Tensor& tensor) { static_cast<CountedBuffer*>(tensor.buffer())->release(); }
void ShapeBackend::reacquire(const Tensor& tensor) {
  static_cast<CountedBuffer*>(tensor.buffer())->acquire();
}

size_t ShapeBackend::live_bytes() const { return usage_->live; }
size_t ShapeBackend::peak_bytes() const { return usage_->peak; }
size_t ShapeBackend::mapped_bytes() const { return usage_->mapped; }
size_t ShapeBackend::resident_bytes() const {
  return usage_->arena.touched_bytes() + usage_->mapped + message_bytes_;
}

}  // namespace shoal
