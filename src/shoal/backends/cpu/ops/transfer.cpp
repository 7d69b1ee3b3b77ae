#include "shoal/backends/cpu/ops/transfer.h"

#include <cstring>

#include "shoal/base/error.h"

namespace shoal::cpu {
namespace {

// What is in flight stays small however large the tensors are, and a message is still in cache when read.
constexpr size_t kMessageBytes = 1 << 20;

// Cuts strips into messages, in the same way at both ends.
class StripCursor {
 public:
  explicit StripCursor(const std::vector<Strip>& strips) : strips_(&strips) { skip_finished(); }

  bool is_done() const { return strip_ == strips_->size(); }

  // Calls visit(strip, address, count, place in the message) for each run of the next message.
  template <class Visit>
  size_t next_message(const Visit& visit) {
    size_t size = 0;
    while (!is_done() && size + 4 <= kMessageBytes) {
      const Strip& strip = (*strips_)[strip_];
      const size_t element = size_of(strip.wire);
      size += size % element;
      const int64_t count = std::min<int64_t>(strip.columns - column_, (kMessageBytes - size) / element);
      visit(strip, strip.origin + (row_ * strip.row_stride + column_) * size_of(strip.dtype), count, size);
      size += count * element;
      column_ += count;
      skip_finished();
    }
    return size;
  }

 private:
  void skip_finished() {
    for (; !is_done(); ++strip_, row_ = 0) {
      const Strip& strip = (*strips_)[strip_];
      if (column_ == strip.columns) {
        column_ = 0;
        ++row_;
      }
      if (row_ < strip.rows && strip.columns > 0) return;
    }
  }

  const std::vector<Strip>* strips_;
  size_t strip_ = 0;
  int64_t row_ = 0;
  int64_t column_ = 0;
};

void land(const Kernels& kernels, const char* from, const Strip& strip, char* to, int64_t count,
          Arrival arrival) {
  if (arrival == Arrival::replaces) {
    std::memcpy(to, from, count * size_of(strip.dtype));
    return;
  }
  const Floats sum{to, strip.dtype == DType::bf16};
  kernels.scale_add(1, {const_cast<char*>(from), strip.wire == DType::bf16}, sum, sum, count);
}

void keep_own(const Kernels& kernels, const Strip& from, const Strip& to, Arrival arrival) {
  for (int64_t row = 0; row < to.rows && to.columns > 0; ++row) {
    land(kernels, from.origin + row * from.row_stride * size_of(from.dtype), to,
         to.origin + row * to.row_stride * size_of(to.dtype), to.columns, arrival);
  }
}

Message pack_next(StripCursor& cursor) {
  Message message;
  message.reserve(StripCursor(cursor).next_message([](auto&&...) {}));
  cursor.next_message([&](const Strip& strip, const char* run, int64_t count, size_t place) {
    message.resize(place);
    message.append(run, count * size_of(strip.dtype));
  });
  return message;
}

Strips rows_for(const Group& group, int member, const Strip& matrix, const std::vector<Range>& rows) {
  Strips strips(group.size());
  for (const Range& run : rows) {
    strips[member].push_back(
        flat_strip(matrix.origin, matrix.dtype, {run.first * matrix.columns, run.count * matrix.columns}));
  }
  return strips;
}

}  // namespace

Strip flat_strip(void* origin, DType dtype, Range run) {
  return {static_cast<char*>(origin) + run.first * size_of(dtype), dtype, 1, run.count, run.count, dtype};
}

Strip strip_of(const Tensor& tensor, const op::Patch& patch) {
  if (patch.size() == 0) return {nullptr, DType::f32, 0, 0, 0, DType::f32};
  const DType dtype = is_quantized(tensor.dtype()) ? DType::i32 : tensor.dtype();
  const int64_t stride = op::whole_patch(tensor).columns.count;
  char* origin = data<char>(tensor) + (patch.rows.first * stride + patch.columns.first) * size_of(dtype);
  return {origin, dtype, patch.rows.count, patch.columns.count, stride, dtype};
}

void transfer(const Kernels& kernels, const Group& group, const Strips& outgoing, const Strips& incoming,
              Arrival arrival) {
  const int own = group.index();
  for (size_t i = 0; i < incoming[own].size(); ++i)
    keep_own(kernels, outgoing[own][i], incoming[own][i], arrival);
  std::vector<StripCursor> sending(outgoing.begin(), outgoing.end());
  std::vector<StripCursor> receiving(incoming.begin(), incoming.end());
  for (bool is_busy = true; std::exchange(is_busy, false);) {
    for (int hop = 1; hop < group.size(); ++hop) {
      const int member = (own + hop) % group.size();
      if (sending[member].is_done()) continue;
      group.send(member, pack_next(sending[member]));
      is_busy = true;
    }
    for (int member = 0; member < group.size(); ++member) {
      if (member == own || receiving[member].is_done()) continue;
      const Message message = group.receive(member);
      if (message.size() != StripCursor(receiving[member]).next_message([](auto&&...) {}))
        fail("rank {} is out of step: it sent tensors of another size", group.rank_of(member));
      receiving[member].next_message([&](const Strip& strip, char* run, int64_t count, size_t place) {
        land(kernels, message.data() + place, strip, run, count, arrival);
      });
      is_busy = true;
    }
  }
}

void all_reduce(const Kernels& kernels, const Group& group, const std::vector<Strip>& runs) {
  const int members = group.size();
  Strips pieces(members);
  for (const Strip& run : runs) {
    for (int member = 0; member < members; ++member)
      pieces[member].push_back(flat_strip(run.origin, run.dtype, piece_of(run.columns, members, member)));
  }
  const std::vector<Strip> own = std::exchange(pieces[group.index()], {});
  const auto from_the_others = [&](const std::vector<Strip>& strips) {
    Strips all(members, strips);
    all[group.index()].clear();
    return all;
  };

  std::vector<Strip> sums = own;
  std::vector<std::vector<float>> widened(own.size());
  for (size_t i = 0; i < own.size(); ++i) {
    if (own[i].dtype == DType::f32) continue;
    widened[i].resize(own[i].columns);
    kernels.scale_add(1, {own[i].origin, true}, {}, f32_at(widened[i].data()), own[i].columns);
    sums[i].origin = reinterpret_cast<char*>(widened[i].data());
    sums[i].dtype = DType::f32;
  }
  transfer(kernels, group, pieces, from_the_others(sums), Arrival::adds);
  for (size_t i = 0; i < own.size(); ++i)
    kernels.scale_add(1, f32_at(widened[i].data()), {}, {own[i].origin, true}, std::ssize(widened[i]));
  transfer(kernels, group, from_the_others(own), pieces, Arrival::replaces);
}

void send_rows(const Kernels& kernels, const Group& group, int member, const Strip& matrix,
               const std::vector<Range>& rows) {
  transfer(kernels, group, rows_for(group, member, matrix, rows), Strips(group.size()), Arrival::replaces);
}

void receive_rows(const Kernels& kernels, const Group& group, int member, const Strip& matrix,
                  const std::vector<Range>& rows) {
  transfer(kernels, group, Strips(group.size()), rows_for(group, member, matrix, rows), Arrival::replaces);
}

}  // namespace shoal::cpu
