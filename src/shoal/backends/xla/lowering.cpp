#include "shoal/backends/xla/lowering.h"

#include <fmt/format.h>

#include <algorithm>

namespace shoal::xla {
namespace {

size_t index_of(const Tensor& tensor) { return static_cast<const Variable*>(tensor.buffer())->index; }

}  // namespace

Lowering::Lowering(const Target& target, std::span<const std::shared_ptr<Slot>> slots)
    : MeshBuilder(target.mesh), is_accelerator_(target.is_accelerator) {
  for (const auto& slot : slots)
    states_.push_back(
        {.slot = slot.get(), .has_local_ids = slot->form.has_local_ids, .is_on_host = slot->form.is_on_host});
}

Value Lowering::current(State& state) {
  const ArrayType& type = state.slot->form.type;
  if (state.now) return state.now;
  if (state.is_written) return full(*this, type.element, type.dims, 0);
  return state.now = state.before = declare(type);
}

Value Lowering::read(const Tensor& tensor) {
  State& state = states_[index_of(tensor)];
  const Value value = current(state);
  if (!recompute_after_ || state.epoch == epoch_ || value.type() == Type::i32) return value;
  state.epoch = epoch_;
  return state.now = waiting_for(value, recompute_after_);
}

Value Lowering::waiting_for(Value value, Value other) {
  if (is_accelerator_) return barrier({value, other})[0];
  // The CPU's compiler drops barriers before it schedules. It cannot tell that this condition always holds.
  const Body always = [](const Values& in) {
    return Values{differs(reinterpret(to_f32(reshape(slice(in[0], 0, 0, 1), {})), Type::i32) | 1, 0)};
  };
  const Value firsts = flat(slice(other, -1, 0, 1));
  return where(per_device({{firsts, {axes_for_tokens(firsts.size())}}}, {{}}, always)[0], value, 0);
}

Value Lowering::paced(Value weight, Value input) {
  if (mesh()[Axis::fsdp] == 1) return weight;
  constexpr size_t kProductsAhead = 4;
  recent_inputs_.push_back(input);
  if (recent_inputs_.size() > kProductsAhead) recent_inputs_.pop_front();
  return waiting_for(weight, recent_inputs_.front());
}

const Spec& Lowering::spec(const Tensor& tensor) const { return states_[index_of(tensor)].slot->spec; }

Axes Lowering::model_on(const Tensor& tensor, size_t dimension, int64_t size) const {
  return size % mesh()[Axis::model] == 0 ? axis_in(spec(tensor), dimension, Axis::model) : Axes{};
}

Spec Lowering::summed_spec(const Tensor& gradient, Spec computed, const Axes& tokens) const {
  computed.resize(gradient.shape().size());
  for (size_t i = 0; i < computed.size() && !tokens.empty(); ++i) {
    const bool divides = gradient.shape()[i] % (mesh().ways(computed[i]) * mesh()[Axis::fsdp]) == 0;
    if (divides && !axis_in(spec(gradient), i, Axis::fsdp).empty()) computed[i].push_back(Axis::fsdp);
  }
  return computed;
}

bool Lowering::has_local_ids(const Tensor& tensor) const { return states_[index_of(tensor)].has_local_ids; }

void Lowering::write(const Tensor& tensor, Value value, bool has_local_ids) {
  if (!tensor) return;
  State& state = states_[index_of(tensor)];
  value = to(value, type_of(tensor.dtype()));
  state.now = value.size() == tensor.size() ? reshape(value, tensor.shape()) : value;
  state.is_written = true;
  state.has_local_ids = has_local_ids;
  state.epoch = epoch_;
  latest_ = &state;
}

void Lowering::relocate(const std::vector<Tensor>& tensors, bool to_host) {
  std::vector<State*> moving;
  moving.reserve(tensors.size());
  for (const Tensor& tensor : tensors) moving.push_back(&states_[index_of(tensor)]);
  // Left alone, the compiler puts off the way out until the way back is due, or cancels the two.
  std::vector<State*> tied = std::exchange(leaving_, to_host ? moving : std::vector<State*>());
  if (!to_host) tied.insert(tied.end(), moving.begin(), moving.end());
  if (latest_ != nullptr && !tied.empty()) {
    tied.push_back(latest_);
    Values values;
    for (State* state : tied) values.push_back(current(*state));
    values = barrier(values);
    for (size_t i = 0; i < tied.size(); ++i) tied[i]->now = values[i];
  }
  const std::string attributes =
      fmt::format(R"(call_target_name = "annotate_device_placement", has_side_effect = true, )"
                  R"(mhlo.frontend_attributes = {{_xla_buffer_placement = "{}"}})",
                  to_host ? "pinned_host" : "device");
  for (State* state : moving) {
    const Value value = current(*state);
    state->now = emit("custom_call", {value}, value.array_type(), attributes);
    state->is_written = true;
    state->is_on_host = to_host;
  }
}

void Lowering::write(const op::Grad& grad, Value value) {
  if (!grad.tensor) return;
  if (grad.accumulate) {
    const Value before = to_f32(current(states_[index_of(grad.tensor)]));
    value = before + reshape(to_f32(value), before.dims());
  }
  if (!spec(grad.tensor).empty()) value = constrain(reshape(value, grad.tensor.shape()), spec(grad.tensor));
  write(grad.tensor, value);
}

void Lowering::clear(const Tensor& tensor) {
  State& state = states_[index_of(tensor)];
  state.now = {};
  state.is_written = true;
}

void Lowering::recompute_after(const Tensor& after) {
  recompute_after_ = {};
  ++epoch_;
  if (!after) return;
  recompute_after_ = read(after);
  states_[index_of(after)].epoch = epoch_;
}

std::string Lowering::function_named(const std::string& key,
                                     const std::function<std::string(const std::string&)>& text_for) {
  const size_t index = std::ranges::find(function_keys_, key) - function_keys_.begin();
  std::string name = fmt::format("called{}", index);
  if (index == function_keys_.size()) {
    function_keys_.push_back(key);
    functions_ += text_for(name) + "\n";
  }
  return name;
}

// What one program leaves for the next, and nobody has placed, is an activation with a row for each token.
Spec Lowering::result_spec(const State& state) const {
  const bool is_activation = state.slot->spec.empty() && !state.before && state.now.rank() > 1;
  if (!is_partitioned() || !is_activation) return state.slot->spec;
  return mesh().fitted({axes_for_tokens(state.now.dim(0))}, state.now.dims());
}

std::string Lowering::attributes_of(const Form& form, const Spec& spec, std::optional<size_t> alias) const {
  std::vector<std::string> attributes;
  if (is_partitioned())
    attributes.push_back("sdy.sharding = #sdy.sharding" + sharding_text(spec, std::ssize(form.type.dims)));
  if (form.is_on_host) attributes.emplace_back(R"(mhlo.memory_kind = "pinned_host")");
  if (alias) attributes.push_back(fmt::format("tf.aliasing_output = {} : i32", *alias));
  return attributes.empty() ? "" : fmt::format(" {{{}}}", fmt::join(attributes, ", "));
}

Module Lowering::finish() const {
  Module module;
  std::vector<std::string> arguments;
  std::vector<std::string> results;
  Values returned;
  std::string zeros;
  for (size_t variable = 0; variable < states_.size(); ++variable) {
    const State& state = states_[variable];
    const bool is_cleared = state.is_written && !state.now;
    const bool lasts = state.slot->is_held && !is_cleared;
    std::optional<size_t> alias;
    if (is_cleared) module.cleared.push_back(variable);
    if (lasts && state.is_written) {
      const Form form{state.now.array_type(), state.has_local_ids, state.is_on_host};
      if (state.before && state.before.array_type() == form.type &&
          state.slot->form.is_on_host == form.is_on_host)
        alias = returned.size();
      module.results.push_back({variable, form, result_spec(state)});
      returned.push_back(state.now);
      results.push_back(text_of(form.type) + attributes_of(form, module.results.back().spec, {}));
    }
    if (!state.before) continue;
    const std::string type = text_of(state.before.array_type());
    // Zeros that last are arguments all the same, so that the first step is the same program as the second.
    if (state.slot->is_zero() && !lasts) {
      zeros += fmt::format("{} = stablehlo.constant dense<{}> : {}\n", state.before.name(),
                           state.before.type() == Type::i32 ? "0" : "0.0", type);
    } else {
      module.arguments.push_back(variable);
      arguments.push_back(state.before.name() + ": " + type +
                          attributes_of(state.slot->form, state.slot->spec, alias));
    }
  }
  module.text = fmt::format(
      "module @shoal attributes {{mhlo.num_partitions = {} : i32, mhlo.num_replicas = 1 : i32}} {{\n"
      "{}func.func public @main({}) -> ({}) {{\n{}{}\"func.return\"({}) : ({}) -> ()\n}}\n{}}}\n",
      mesh().devices(), mesh_text(), fmt::join(arguments, ",\n"), fmt::join(results, ",\n"), zeros,
      instructions(), names_text(returned), types_text(types_of(returned)), functions_);
  return module;
}

}  // namespace shoal::xla
