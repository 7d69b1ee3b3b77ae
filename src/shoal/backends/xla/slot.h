// What the backend knows of a tensor's values: on the devices, waiting on the host, or all zeros.
#pragma once

#include "shoal/backends/xla/device_mesh.h"
#include "shoal/backends/xla/runtime/client.h"
#include "shoal/tensor/host_tensor.h"
#include "shoal/tensor/region.h"
#include "shoal/tensor/tensor.h"

namespace shoal::xla {

// How values are held. That is as the tensor says, except for quantised weights, and for rows sorted by
// expert on a mesh, where each device has room for all that could be routed to it.
struct Form {
  ArrayType type;
  bool has_local_ids = false;  // they count tokens from the first that their device routed
  bool is_on_host = false;     // in the pinned memory that offload uses
};

struct Stack;

struct Slot {
  Form form;
  Spec spec;  // fitted

  // With neither, the values are zeros and take no memory. Integers stay on the host too, for checks.
  std::optional<HostTensor> host;
  std::optional<Shards> shards;  // an empty list in a rehearsal

  bool is_held = true;  // by any tensor outside the backend

  // An expert's matrix, once it has become one layer of a stack, has no values of its own.
  std::shared_ptr<Stack> stack;
  int64_t layer = 0;

  bool is_zero() const { return !host && !shards; }
};

Type type_of(DType dtype);

// A tensor of zeros.
Tensor make_tensor(DType dtype, Shape shape);
const std::shared_ptr<Slot>& slot_of(const Tensor& tensor);

// Converts the host's values, and sends each device its piece.
void send_to_devices(Client& client, const DeviceMesh& mesh, Slot& slot);

// A slot's values on their way to the host, which later programs do not disturb.
class Download {
 public:
  Download(Client& client, const DeviceMesh& mesh, const Slot& slot);
  ~Download();
  Download(const Download&) = delete;
  Download& operator=(const Download&) = delete;

  // Waits for them, on any thread. They are in the slot's form.
  HostTensor values();

 private:
  void begin(Client& client, const DeviceMesh& mesh, const Slot& slot);
  void abandon();

  std::vector<TensorPiece> pieces_;
  std::vector<std::function<void()>> waits_;
};

}  // namespace shoal::xla
