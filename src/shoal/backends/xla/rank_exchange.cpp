#include "shoal/backends/xla/rank_exchange.h"

#include <cmath>

#include "shoal/backends/cpu/ops/transfer.h"
#include "shoal/backends/xla/stacks.h"

namespace shoal::xla {
namespace {

// The rank's own thread may be waiting for the very rank that waits for this job.
std::function<void()> breaking_links_on_failure(const Group& group, std::function<void()> job) {
  return [group, job = std::move(job)] {
    try {
      if (group.has_links()) job();
    } catch (const RankLost&) {
      throw;
    } catch (const DeviceOutOfMemory&) {
      group.abandon(fmt::format("it {} on its device", kRanOutOfMemory));
      throw;
    } catch (const std::exception& error) {
      group.abandon(error.what());
      throw;
    }
  };
}

cpu::Strip matrix_strip(const HostTensor& values) {
  const int64_t columns = values.shape.back();
  return {const_cast<char*>(values.bytes.data()),
          values.dtype,
          values.shape.front(),
          columns,
          columns,
          values.dtype};
}

void replace_values(Executor& executor, const Tensor& tensor, HostTensor values) {
  Slot& slot = *slot_of(tensor);
  executor.settle(slot);
  slot.shards.reset();
  slot.host = std::move(values);
}

}  // namespace

void RankExchange::send(const op::Send& op) {
  const Slot& slot = *slot_of(op.x);
  executor_.settle(slot);
  if (!op.group.has_links()) return;
  const auto download = std::make_shared<Download>(executor_.client(), executor_.target().mesh, slot);
  const uint64_t ticket = sending_.add(
      breaking_links_on_failure(op.group, [download, group = op.group, member = op.member, rows = op.rows] {
        const HostTensor values = download->values();
        cpu::send_rows(cpu::best_kernels(), group, member, matrix_strip(values), rows);
      }));
  sending_.finish(std::exchange(last_send_, ticket));
}

void RankExchange::receive(const op::Receive& op) {
  HostTensor values{op.y.dtype(), op.y.shape()};
  if (op.group.has_links()) {
    const auto bytes = std::make_shared<std::string>(op.y.byte_size(), '\0');
    values = {values.dtype, values.shape, *bytes, bytes};
    cpu::receive_rows(cpu::best_kernels(), op.group, op.member, matrix_strip(values), op.rows);
  }
  replace_values(executor_, op.y, std::move(values));
  const DeviceMesh& mesh = executor_.target().mesh;
  if (mesh.devices() > 1 && op.y.rows() % mesh.ways(token_axes()) == 0)
    slot_of(op.y)->spec = mesh.fitted({token_axes()}, op.y.shape());
}

RankExchange::Piece RankExchange::stage(const Tensor& tensor) {
  const std::shared_ptr<Stack>& stack = slot_of(tensor)->stack;
  const std::shared_ptr<Slot>& slot = slot_of(stack ? stack->whole : tensor);
  const auto [entry, is_new] = staged_.try_emplace(slot);
  if (is_new) {
    executor_.settle(*slot);
    const auto is_there = [](const std::weak_ptr<Slot>& layer) { return !layer.expired(); };
    entry->second = {*slot, nullptr, stack ? std::ranges::count_if(stack->layers, is_there) : 1};
    if (!executor_.is_rehearsal()) slot->shards.reset();  // a rehearsal counts it, as it is soon back
    slot->host.reset();
    if (stack) stack->copy.reset();
  }
  return {&entry->second, stack ? slot_of(tensor)->layer : 0, tensor.size()};
}

uint64_t RankExchange::start(const op::AllReduce& op) {
  std::vector<Piece> pieces;
  pieces.reserve(op.tensors.size());
  for (const Tensor& tensor : op.tensors) pieces.push_back(stage(tensor));
  const uint64_t ticket = summing_.add(
      breaking_links_on_failure(op.group, [this, group = op.group, pieces] { sum(group, pieces); }));
  for (const Piece& piece : pieces) piece.array->last_ticket = ticket;
  return ticket;
}

void RankExchange::sum(const Group& group, const std::vector<Piece>& pieces) const {
  const DeviceMesh& mesh = executor_.target().mesh;
  std::map<Staged*, Download> downloads;
  for (const Piece& piece : pieces) {
    if (!piece.array->bytes)
      downloads.try_emplace(piece.array, executor_.client(), mesh, piece.array->values);
  }
  for (auto& [array, download] : downloads) {
    const HostTensor values = download.values();
    array->bytes = std::make_shared<std::string>(values.bytes);
    array->values.shards.reset();
    array->values.host = {values.dtype, values.shape, *array->bytes, array->bytes};
  }
  downloads.clear();
  std::vector<cpu::Strip> runs;
  runs.reserve(pieces.size());
  for (const auto& [array, layer, size] : pieces)
    runs.push_back(
        cpu::flat_strip(array->bytes->data(), array->values.host.value().dtype, {layer * size, size}));
  cpu::all_reduce(cpu::best_kernels(), group, runs);
  for (const Piece& piece : pieces) {
    if (--piece.array->unsummed != 0) continue;
    send_to_devices(executor_.client(), mesh, piece.array->values);
    piece.array->bytes.reset();
  }
}

void RankExchange::finish(uint64_t ticket) {
  summing_.finish(ticket);
  std::erase_if(staged_, [&](const auto& entry) {
    const auto& [slot, array] = entry;
    if (array.last_ticket > ticket) return false;
    slot->shards = array.values.shards;
    slot->host = array.values.host;
    return true;
  });
}

void RankExchange::join_norms(const op::GradNorm& op) {
  float norm = 0;
  executor_.read(*slot_of(op.norm)).bytes.copy(reinterpret_cast<char*>(&norm), sizeof(norm));
  const auto joined = std::make_shared<float>(std::sqrt(op.group.sum({double{norm} * norm}).front()));
  replace_values(executor_, op.norm,
                 {DType::f32, {1}, {reinterpret_cast<const char*>(joined.get()), sizeof(float)}, joined});
}

}  // namespace shoal::xla
