#include "shoal/backends/xla/slot.h"

#include <set>

#include "shoal/base/error.h"

namespace shoal::xla {
namespace {

class Handle final : public Buffer {
 public:
  Handle() = default;
  ~Handle() override { slot->is_held = false; }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  const std::shared_ptr<Slot> slot = std::make_shared<Slot>();
};

DType host_type(const Slot& slot) {
  const Type type = slot.form.type.element;
  return type == Type::f32 ? DType::f32 : type == Type::bf16 ? DType::bf16 : DType::i32;
}

HostTensor in_held_type(const Slot& slot, const HostTensor& values) {
  return values.dtype == host_type(slot) ? values : values.copied_as(host_type(slot));
}

Shape shard_offsets(const DeviceMesh& mesh, const Spec& spec, Shape shard, int64_t device) {
  for (size_t i = 0; i < shard.size(); ++i) shard[i] *= i < spec.size() ? mesh.piece_of(device, spec[i]) : 0;
  return shard;
}

}  // namespace

Type type_of(DType dtype) {
  if (dtype == DType::f16) fail("f16 is for storage only; upload it as f32 or bf16");
  return dtype == DType::f32 ? Type::f32 : dtype == DType::bf16 ? Type::bf16 : Type::i32;
}

Tensor make_tensor(DType dtype, Shape shape) {
  auto handle = std::make_shared<Handle>();
  handle->slot->form.type = {type_of(dtype), shape};
  return {dtype, std::move(shape), std::move(handle)};
}

const std::shared_ptr<Slot>& slot_of(const Tensor& tensor) {
  return static_cast<Handle*>(tensor.buffer())->slot;
}

void send_to_devices(Client& client, const DeviceMesh& mesh, Slot& slot) {
  const ArrayType shard{slot.form.type.element, mesh.shard_shape(slot.spec, slot.form.type.dims)};
  const bool is_split = shard.dims != slot.form.type.dims;
  const HostTensor whole = is_split ? *slot.host : in_held_type(slot, *slot.host);
  Shards shards;
  for (int64_t device = 0; device < mesh.devices(); ++device) {
    Region region;
    for (const int64_t first : shard_offsets(mesh, slot.spec, shard.dims, device))
      region.push_back({{first, shard.dims[region.size()]}});
    const HostTensor piece = is_split ? in_held_type(slot, read_region(whole, region)) : whole;
    shards.push_back(client.send(mesh.first + device, shard, piece.bytes.data()));
  }
  slot.shards = std::move(shards);
  if (whole.dtype != DType::i32 || shard.dims.size() > 2) slot.host.reset();
}

Download::Download(Client& client, const DeviceMesh& mesh, const Slot& slot) {
  const Shape& dims = slot.form.type.dims;
  if (slot.host && !slot.host->bytes.empty()) {
    pieces_.push_back({.values = in_held_type(slot, *slot.host)});
  } else if (!slot.shards || slot.shards->empty() || element_count(dims) == 0) {
    const auto zeros = std::make_shared<std::string>(byte_size_of(host_type(slot), dims), '\0');
    pieces_.push_back({.values = {host_type(slot), dims, *zeros, zeros}});
  } else {
    try {
      begin(client, mesh, slot);
    } catch (...) {
      abandon();
      throw;
    }
  }
}

Download::~Download() { abandon(); }

void Download::begin(Client& client, const DeviceMesh& mesh, const Slot& slot) {
  const Shape& dims = slot.form.type.dims;
  const Shape shard = mesh.shard_shape(slot.spec, dims);
  std::set<Shape> seen;
  for (int64_t device = 0; device < mesh.devices(); ++device) {
    const Shape offsets = shard_offsets(mesh, slot.spec, shard, device);
    if (!seen.insert(offsets).second) continue;
    const auto bytes = std::make_shared<std::string>(byte_size_of(host_type(slot), shard), '\0');
    pieces_.push_back({dims, offsets, {host_type(slot), shard, *bytes, bytes}});
    waits_.push_back(client.receive(slot.shards.value()[device], std::ssize(shard), *bytes));
  }
}

// The devices write to the pieces until they have been waited for.
void Download::abandon() {
  for (std::function<void()>& wait : waits_) {
    try {
      if (wait) std::exchange(wait, {})();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody wants the values
    }
  }
}

HostTensor Download::values() {
  for (std::function<void()>& wait : waits_) {
    if (wait) std::exchange(wait, {})();
  }
  return pieces_.size() == 1 ? pieces_[0].values : read_region(pieces_, whole_region(pieces_[0].whole_shape));
}

}  // namespace shoal::xla
