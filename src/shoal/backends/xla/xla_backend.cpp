#include "shoal/backends/xla/xla_backend.h"

#include "shoal/backends/xla/attention_choice.h"
#include "shoal/backends/xla/checks.h"
#include "shoal/backends/xla/ops/quantized.h"
#include "shoal/backends/xla/rank_exchange.h"
#include "shoal/backends/xla/stacks.h"
#include "shoal/base/error.h"
#include "shoal/base/stopwatch.h"

namespace shoal {
namespace xla {
namespace {

class RecordingBackend final : public XlaBackend {
 public:
  RecordingBackend(std::shared_ptr<Client> client, const XlaOptions& options)
      : client_(std::move(client)),
        executor_(*client_, {options.mesh, options.device != "xla-cpu"},
                  options.cache.value_or(default_program_cache()), options.is_rehearsal),
        exchange_(executor_),
        attention_(options, make_xla_backend),
        compilation_(compilation_of(options)),
        has_host_memory_(client_->platform().name != "cpu"),
        watch_(options.watch),
        runs_apart_(options.runs_apart) {}

  Tensor empty(DType dtype, Shape shape) override { return make_tensor(dtype, std::move(shape)); }

  Tensor upload(const HostTensor& values, DType dtype) override {
    // A rehearsal's weights may have no bytes, and it needs none but those of ids.
    const bool needs_bytes = !executor_.is_rehearsal() || values.dtype == DType::i32;
    return waiting(needs_bytes ? values.copied_as(values.dtype) : HostTensor{values.dtype, values.shape},
                   dtype);
  }

  Tensor share(const HostTensor& values, DType dtype) override {
    if (is_quantized(dtype))
      return in_words(executor_.is_rehearsal() ? HostTensor{dtype, values.shape} : values);
    return values.owner && values.dtype != DType::i32 ? waiting(values, dtype) : upload(values, dtype);
  }

  HostTensor download(const Tensor& tensor) override {
    const Slot& slot = *slot_of(tensor);
    HostTensor values = slot.stack ? read_layer(executor_, slot) : executor_.read(slot);
    if (values.shape != tensor.shape()) fail("xla: quantised weights and routed rows cannot be downloaded");
    return values;
  }

  void run(const op::Operation& operation) override {
    const auto record = [&] { std::visit([this](const auto& op) { this->record(op); }, operation); };
    if (!watch_ || !runs_apart_()) {
      record();
      if (watch_) watch_(*this, operation, {});
      return;
    }
    const double before = synchronize();
    const Stopwatch watch;
    record();
    const double compiling = synchronize() - before;
    watch_(*this, operation, {watch.seconds() - compiling});
  }

  Ticket start(const op::Operation& operation) override {
    const auto* sum = std::get_if<op::AllReduce>(&operation);
    return sum != nullptr ? exchange_.start(*sum) : Backend::start(operation);
  }
  void finish(Ticket ticket) override { exchange_.finish(ticket); }

  void call(const XlaCall& call) override { add(call); }
  std::optional<Compilation> compilation() const override { return compilation_; }
  void submit() override { executor_.submit(); }
  double synchronize() override { return executor_.synchronize(); }
  void recompute_after(const Tensor& after) override { add(Recompute{after}); }

  const DeviceMesh& mesh() const override { return executor_.target().mesh; }
  XlaPlatform platform() const override { return client_->platform(); }
  XlaCounts counts() const override {
    return {executor_.compiler().compilations(), executor_.compiler().loads()};
  }

  void place(const Tensor& tensor, const Spec& spec) override {
    Slot& slot = *slot_of(tensor);
    if (mesh().devices() == 1 || slot.spec == spec) return;
    Spec fitted = mesh().fitted(spec, slot.form.type.dims);
    if (slot.shards && !executor_.is_rehearsal() && mesh().fitted(slot.spec, slot.form.type.dims) != fitted) {
      slot.host = executor_.read(slot);
      slot.shards.reset();
    }
    slot.spec = std::move(fitted);
  }

  std::vector<RehearsedModule> take_modules() override { return executor_.take_modules(); }
  CompiledMemory compile(std::string_view module) override {
    return executor_.compiler().compiled(module).memory();
  }

 private:
  // The values stay on the host until a program reads them, by when the tensor has been placed.
  static Tensor waiting(HostTensor values, DType dtype) {
    if ((values.dtype == DType::i32) != (dtype == DType::i32))
      fail("cannot convert {} to {}", name_of(values.dtype), name_of(dtype));
    if (has_blocks(values.dtype))
      values = values.bytes.empty() ? HostTensor{dtype, values.shape} : values.copied_as(dtype);
    Tensor tensor = make_tensor(dtype, values.shape);
    slot_of(tensor)->host = std::move(values);
    return tensor;
  }

  // For ids that the operation just recorded writes, and that checks must then not see.
  void forget_ids(std::initializer_list<Tensor> tensors) {
    for (const Tensor& tensor : tensors) {
      if (!tensor || tensor.dtype() != DType::i32 || !slot_of(tensor)->host) continue;
      executor_.make_resident(*slot_of(tensor));
      slot_of(tensor)->host.reset();
    }
  }

  template <class Op>
  void add(Op op) {
    for_each_leaf(op, [this](const auto& leaf) {
      if constexpr (std::is_same_v<decltype(leaf), const Tensor&>) {
        if (leaf) take_apart(executor_, *slot_of(leaf));
      }
    });
    executor_.recording().add(std::move(op));
  }

  template <class Op>
  void record(const Op& op) {
    if constexpr (requires(Op copy) { use_stacks(executor_, copy); }) {
      Op stacked = op;
      use_stacks(executor_, stacked);
      prepare(stacked);
      add(std::move(stacked));
    } else if constexpr (requires(Lowering l) { lower(l, op); }) {
      prepare(op);
      add(op);
    } else {
      fail("xla: {} is for ranks that split a layer, which this backend leaves to its compiler", Op::kName);
    }
  }

  void record(const op::Send& op) { exchange_.send(op); }
  void record(const op::Receive& op) { exchange_.receive(op); }
  void record(const op::AllReduce& op) { finish(exchange_.start(op)); }

  void record(op::GradNorm op) {
    use_stacks(executor_, op);
    add(op);
    if (op.group.size() > 1) exchange_.join_norms(op);
  }

  void record(const op::Quantize& op) {
    executor_.settle(*slot_of(op.y));
    quantize_on_host(op, executor_.is_rehearsal() ? std::nullopt : std::optional(download(op.weight)));
  }

  void record(const op::Offload& op) {
    if (has_host_memory_) add(Relocate{op.tensors, true});
  }

  void record(const op::Reload& op) {
    if (has_host_memory_) add(Relocate{op.tensors, false});
  }

  void record(const op::Attention& op) { record_attention(op); }
  void record(const op::AttentionBackward& op) { record_attention(op); }

  template <class Op>
  void record_attention(const Op& op) {
    check_shards(op.segments, mesh());
    add(InRows<Op>{op, attention_.rows_for(op.q, op.k, op.v, op.segments, op.spec)});
  }

  template <class Op>
  static void prepare(const Op& /*op*/) {}
  static void prepare(const op::TakeRowsBackward& op) { check_rows(op.ids, op.dtable.tensor); }
  static void prepare(const op::HeadLoss& op) { check_targets(op); }
  void prepare(const op::Fill& op) { forget_ids({op.y}); }
  void prepare(const op::Sample& op) { forget_ids({op.tokens, op.top_tokens}); }

  void prepare(const op::TakeRows& op) {
    check_rows(op.ids, op.table);
    forget_ids({op.y});
  }

  void prepare(const op::PutRows& op) {
    check_rows(op.ids, op.table);
    forget_ids({op.table});
  }

  void prepare(const op::Route& op) {
    if (op.logits.columns() % mesh()[Axis::expert] != 0)
      fail_input("{} experts do not split over expert={}", op.logits.columns(), mesh()[Axis::expert]);
    if (op.statistics || op.capacity_factor > 0) check_shards(op.examples, mesh());
    forget_ids({op.routing.sources});
  }

  void prepare(const op::CachedAttention& op) {
    check_pages(op);
    if (op.key_pool.shape()[1] % mesh()[Axis::model] != 0) return;
    for (const Tensor& pool : {op.key_pool, op.value_pool}) {
      if (pool) place(pool, {{}, {Axis::model}});
    }
  }

  void prepare(const op::AdamW& op) {
    for (const op::AdamWSlot& slot : op.slots) {
      for (const Tensor& moment : {slot.mean, slot.variance}) place(moment, slot_of(slot.master)->spec);
    }
  }

  std::shared_ptr<Client> client_;
  Executor executor_;
  RankExchange exchange_;
  AttentionChoice attention_;
  Compilation compilation_;
  bool has_host_memory_;
  OperationWatcher watch_;
  std::function<bool()> runs_apart_;
};

int64_t wanted_devices(const XlaOptions& options) {
  return std::max(options.all_devices, options.mesh.first + options.mesh.devices());
}

std::shared_ptr<Client> client_for(const XlaOptions& options) {
  if (options.target) return make_target_client(*options.target, wanted_devices(options));
  return {std::shared_ptr<void>(), &open_client(options.device, wanted_devices(options))};
}

}  // namespace
}  // namespace xla

XlaPlatform xla_platform(std::string_view device) { return xla::open_client(device, 1).platform(); }

void claim_cards(CardShare share) { xla::open_client("cuda", 1, share); }

Backend::Compilation compilation_of(const XlaOptions& options) {
  const int64_t parts = options.mesh[xla::Axis::seq];
  return {options.mesh.ways(xla::token_axes()) / parts, parts,
          parts * (options.device == "xla-cpu" ? 2048 : 16384), options.decode_batch, options.passes.tokens};
}

XlaPlatform platform_of(const XlaOptions& options) { return xla::client_for(options)->platform(); }

std::unique_ptr<XlaBackend> make_xla_backend(const XlaOptions& options) {
  const int64_t wanted = xla::wanted_devices(options);
  std::shared_ptr<xla::Client> client = xla::client_for(options);
  const XlaPlatform platform = client->platform();
  if (!platform.is_for(options.device) && options.reporter != nullptr)
    options.reporter->warn(
        fmt::format("{} is a plugin for {} devices", platform.plugin.string(), platform.name));
  if (const int64_t found = platform.devices; found < wanted)
    fail_input("the mesh has {} devices, and this host has {} for --device {}", wanted, found,
               options.device);
  return std::make_unique<xla::RecordingBackend>(std::move(client), options);
}

}  // namespace shoal
