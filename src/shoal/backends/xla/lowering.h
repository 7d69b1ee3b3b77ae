// One program while its operations are being turned into StableHLO: the current value of each tensor.
#pragma once

#include "shoal/backends/xla/hlo/partitioning.h"
#include "shoal/backends/xla/slot.h"
#include "shoal/tensor/operations.h"

namespace shoal::xla {

struct Target {
  DeviceMesh mesh;
  bool is_accelerator = false;  // wants large tiles
};

// What the tensors of a recorded operation point to.
struct Variable final : Buffer {
  explicit Variable(size_t at) : index(at) {}
  size_t index;
};

// By the indices of variables.
struct Module {
  struct Result {
    size_t variable;
    Form form;
    Spec spec;
  };

  std::string text;
  std::vector<size_t> arguments;
  std::vector<Result> results;
  std::vector<size_t> cleared;  // left as zeros, which need no buffer
};

class Lowering : public MeshBuilder {
 public:
  // A slot for each variable, as it is before the program.
  Lowering(const Target& target, std::span<const std::shared_ptr<Slot>> slots);

  bool is_accelerator() const { return is_accelerator_; }

  // Not from inside a region.
  Value read(const Tensor& tensor);
  Value read_f32(const Tensor& tensor) { return to_f32(read(tensor)); }
  Value read_scalar(const Tensor& tensor) { return reshape(read(tensor), {}); }
  const Spec& spec(const Tensor& tensor) const;
  // {model} if the tensor's spec splits that dimension over it and `size` divides, or else none.
  Axes model_on(const Tensor& tensor, size_t dimension, int64_t size) const;
  // For a gradient that each device computes split as `computed`, and then sums over `tokens`: that spec,
  // with `fsdp` added where the tensor has it.
  Spec summed_spec(const Tensor& gradient, Spec computed, const Axes& tokens) const;
  bool has_local_ids(const Tensor& tensor) const;

  // Converts to the tensor's type. Writing an absent tensor does nothing.
  void write(const Tensor& tensor, Value value, bool has_local_ids = false);
  void write(const op::Grad& grad, Value value);
  void add_to(const Tensor& tensor, Value value) { write(op::Grad{tensor, true}, value); }
  void clear(const Tensor& tensor);

  // Until this is called again, each older value is read through a barrier that waits for `after`. Without
  // it the compiler would see that a recomputation repeats the forward pass, and keep that instead.
  void recompute_after(const Tensor& after);

  // The weight for a product with `input`. One that `fsdp` splits becomes available only a few products
  // ahead, or the compiler would gather all weights at the start and keep them for the backward pass.
  Value paced(Value weight, Value input);

  // To host memory, or back. Each way overlaps with the operations up to the next call, and with no others.
  void relocate(const std::vector<Tensor>& tensors, bool to_host);

  // The same value, but not before `other` has been computed, and with no likeness that the compiler can see.
  Value waiting_for(Value value, Value other);

  // A name for a function beside main, whose text comes from `text_for(name)` if `key` is new.
  std::string function_named(const std::string& key,
                             const std::function<std::string(const std::string&)>& text_for);

  // The results are the tensors that were written and are still held. Each takes the place of its argument.
  Module finish() const;

 private:
  struct State {
    const Slot* slot;
    Value before, now;
    bool is_written = false;
    bool has_local_ids = false;
    bool is_on_host = false;
    int epoch = 0;  // of the recomputation in which it was last written or fenced
  };

  Value current(State& state);
  Spec result_spec(const State& state) const;
  std::string attributes_of(const Form& form, const Spec& spec, std::optional<size_t> alias) const;

  bool is_accelerator_;
  std::vector<State> states_;
  std::deque<Value> recent_inputs_;
  Value recompute_after_;
  State* latest_ = nullptr;      // that was written
  std::vector<State*> leaving_;  // for the host
  int epoch_ = 0;
  std::vector<std::string> function_keys_;
  std::string functions_;
};

}  // namespace shoal::xla
