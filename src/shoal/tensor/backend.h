// The one interface between models and hardware.
#pragma once

#include <cstdint>
#include <vector>

#include "shoal/tensor/host_tensor.h"
#include "shoal/tensor/operations.h"

namespace shoal {

// A step uploads its inputs, runs operations, and only then reads results: what it runs never depends on a
// value. One thread at a time may use a backend and its tensors.
class Backend {
 public:
  virtual ~Backend() = default;

  // The values are undefined until an operation writes them.
  virtual Tensor empty(DType dtype, Shape shape) = 0;

  // The same, for a large tensor that fills from its start and may never get far.
  virtual Tensor reserve(DType dtype, Shape shape) { return empty(dtype, std::move(shape)); }

  // A copy, converted to `dtype`.
  virtual Tensor upload(const HostTensor& values, DType dtype) = 0;

  // For values that no operation will write. The backend may use the bytes where they lie, and may keep a
  // type narrower than `dtype`, since widening is exact. Blocks stay blocks if `dtype` is their own, and then
  // serve as the result of op::Quantize does. So do int8 and int4, as a cpu backend downloads an [out, in]
  // matrix.
  virtual Tensor share(const HostTensor& values, DType dtype) = 0;

  // What a backend that compiles a program for each set of sizes asks of its batches. It drives its devices
  // itself, so a batch is equal shards of whole examples, each padded to one of a few sizes.
  struct Compilation {
    int64_t shards = 1;
    int64_t multiple = 1;        // of a shard's tokens
    int64_t pass_tokens = 0;     // in a shard; more are no faster
    int64_t decode_batch = 1;    // sequences
    std::vector<int64_t> sizes;  // of a shard, rising, that are taken before any other
  };
  virtual std::optional<Compilation> compilation() const { return std::nullopt; }

  // Other backends ignore these. submit ends a program and starts it, without waiting. Between
  // recompute_after(gradient) and the same with none, operations repeat earlier ones on purpose, and must not
  // run before that gradient exists.
  virtual void submit() {}
  virtual void recompute_after(const Tensor& /*gradient*/) {}
  // For timing: submits and waits for the devices, and gives all the seconds spent on compiling so far.
  virtual double synchronize() { return 0; }

  // The result may alias the tensor: copy it before running anything that writes the tensor.
  virtual HostTensor download(const Tensor& tensor) = 0;

  virtual void run(const op::Operation& operation) = 0;

  // Begins an operation of collectives.h, which may go on beside those that are run later; its tensors are
  // not to be written, nor its outputs read, until finish. They end in the order they began. Ticket 0 is
  // none.
  using Ticket = uint64_t;
  virtual Ticket start(const op::Operation& operation);
  virtual void finish(Ticket /*ticket*/) {}

  // Lets the memory of a tensor from `empty` go while its handles last, and gives it some again, with
  // undefined values.
  virtual void release(const Tensor& /*tensor*/) {}
  virtual void reacquire(const Tensor& /*tensor*/) {}

  // With as many rows as the last of `offsets` (i32) says: the one size that depends on values. A backend
  // that cannot know takes `expected` as it is.
  virtual Tensor empty_rows(DType dtype, const Shape& expected, const Tensor& /*offsets*/) {
    return empty(dtype, expected);
  }

  Tensor empty_like(const Tensor& tensor) { return empty(tensor.dtype(), tensor.shape()); }
  Tensor zeros(DType dtype, Shape shape);
  Tensor copy(const Tensor& tensor);
  // The tensor itself if it already has that type.
  Tensor as_type(const Tensor& tensor, DType dtype);

  // Without a shape the tensor has one dimension.
  Tensor upload_ints(const std::vector<int32_t>& values, Shape shape = {});
  Tensor upload_floats(const std::vector<float>& values, Shape shape = {});
  std::vector<int32_t> download_ints(const Tensor& tensor);
  std::vector<float> download_floats(const Tensor& tensor);
};

}  // namespace shoal
