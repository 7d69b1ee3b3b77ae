#include "shoal/parallel/model_shard.h"

#include <algorithm>

#include "shoal/ops/collectives.h"

namespace shoal {
namespace {

constexpr int64_t kEmbedding = ParameterRule::kEmbedding;

Tensor own_ids(Backend& backend, const Tensor& ids, Range own) {
  Tensor y = backend.empty_like(ids);
  backend.run(op::OwnIds{ids, own, y});
  return y;
}

Tensor received(Backend& backend, const Group& stages, int stage, DType dtype, const Shape& shape,
                const std::vector<Range>& rows) {
  Tensor y = backend.empty(dtype, shape);
  backend.run(op::Receive{stages, stage, y, rows});
  return y;
}

// Looking rows up needs no weights in the backward pass, but a projection beside the table does.
bool embedding_multiplies(const RankShards& shards) {
  return std::ranges::any_of(shards.parameters, [](const ParameterShard& holding) {
    return holding.block == kEmbedding && !holding.gather_axes.empty() &&
           holding.parameter->role != Parameter::Role::table;
  });
}

// A quantised matrix is shared out only once it is in the backend's layout.
bool is_quantized_whole(const WeightReader& reader, const ParameterShard& holding, Placement placement) {
  const Parameter& parameter = *holding.parameter;
  if (quantized_type(parameter, DType::f32, placement)) return true;
  if (holding.held == holding.used || !quantized_type(parameter, DType::q8_0, placement)) return false;
  const std::optional<HostTensor> row = reader(parameter.name, {{{0, 1}}, holding.used[1]});
  return row && has_blocks(row->dtype);
}

}  // namespace

ModelShard::ModelShard(Backend& backend, Model& model, const Layout& layout, int rank,
                       std::shared_ptr<Links> links)
    : backend_(backend),
      model_(model),
      layout_(settled_layout(layout, model.config())),
      rank_{layout.mesh, rank, std::move(links)},
      shards_(rank_shards(model, layout_, rank)),
      hooks_(model.config(), shards_, rank_),
      everyone_(rank_.group(layout.mesh.names())),
      stages_(rank_.group({"pipeline"}, Channel::stages)),
      model_ranks_(rank_.group({"model"})),
      head_block_(model.config().tied && is_first_stage() ? kEmbedding : std::ssize(model.blocks())),
      gatherer_(backend, rank_),
      reducer_(backend, rank_) {}

void ModelShard::load(const WeightReader& reader, Placement base, Placement adapters, uint64_t seed,
                      const Model* lender) {
  std::map<const Parameter*, const Parameter*> lent;
  for (size_t i = 0; lender != nullptr && i < model_.parameters().base.size(); ++i) {
    if (const Parameter& other = lender->parameters().base[i]; !other.is_replaced)
      lent[&model_.parameters().base[i]] = &other;
  }
  std::set<const Parameter*> of_adapters;
  for (const Parameter& parameter : model_.parameters().adapters) of_adapters.insert(&parameter);
  for (const ParameterShard& holding : shards_.parameters) {
    Parameter& parameter = *holding.parameter;
    const int64_t block = holding.block == std::ssize(model_.blocks()) ? head_block_ : holding.block;
    if (const auto other = lent.find(&parameter); other != lent.end()) {
      parameter = *other->second;
      gatherer_.borrow(holding, block);
      continue;
    }
    const Placement placement = parameter.is_replaced || of_adapters.contains(&parameter) ? adapters : base;
    const Region& region = is_quantized_whole(reader, holding, placement) ? holding.used : holding.held;
    if (region != whole_region(parameter.shape)) parameter.region = region;
    if (const std::optional<HostTensor> values = reader(parameter.name, region)) {
      load_parameter(backend_, parameter, *values, placement);
    } else {
      initialize_parameter(backend_, parameter, seed, placement);
    }
    gatherer_.adopt(holding, block);
    reducer_.adopt(holding, block, model_.parameters().is_tied(parameter));
  }
  mark_split_sites();
}

void ModelShard::set_adapters(std::span<const AdapterOutline> outlines, const NamedTensors& values,
                              Placement placement) {
  ParameterSet& set = model_.parameters();
  std::map<std::string, Parameter> before;
  for (const Parameter& parameter : set.adapters) before.emplace(parameter.name, parameter);
  clear_adapters(set);
  for (const AdapterOutline& outline : outlines) declare_adapter(set, outline);
  shards_ = rank_shards(model_, layout_, rank_.number);
  for (const ParameterShard& holding : shards_.parameters) {
    Parameter& parameter = *holding.parameter;
    if (const auto given = values.find(parameter.name); given != values.end()) {
      if (holding.held != whole_region(parameter.shape)) parameter.region = holding.held;
      load_parameter(backend_, parameter, read_region(given->second, holding.held), placement);
    } else if (const auto kept = before.find(parameter.name); kept != before.end()) {
      parameter = kept->second;
    }
  }
}

void ModelShard::mark_split_sites() {
  if (model_ranks_.size() == 1) return;
  std::map<const Parameter*, const ParameterShard*> holdings;
  for (const ParameterShard& holding : shards_.parameters) holdings[holding.parameter] = &holding;
  for (LinearSite& site : model_.parameters().linears) {
    const Tensor& weight = site.weight->var.value;
    if (!weight) continue;
    const ParameterShard& holding = *holdings.at(site.weight);
    site.input_shares = holding.input_shares;
    if (!site.input_shares.empty()) site.gathered_over = model_ranks_;
    if (weight.shape()[site.transposed() ? 0 : 1] == site.inputs()) continue;
    site.summed_over = model_ranks_;
    site.skips_bias = model_ranks_.index() > 0;
    site.first_input = holding.used[site.transposed() ? 0 : 1].front().first;
  }
  for (LinearSite& site : model_.parameters().tables) {
    const Tensor& table = site.weight->var.value;
    if (!table || table.rows() == site.outputs()) continue;
    site.first_row = shard_of(*site.weight).used[0].front().first;
    if (site.is_embedding) site.summed_over = model_ranks_;
  }
}

const ParameterShard& ModelShard::shard_of(const Parameter& parameter) const {
  return *std::ranges::find(shards_.parameters, &parameter, &ParameterShard::parameter);
}

PrefixSharing ModelShard::sharing(bool is_wanted, const ModelShard* teacher) const {
  return {is_wanted && !backend_.compilation() && (!layout_.has_mixed_devices || stages_.size() == 1),
          {model_.config().short_rope_length,
           (teacher != nullptr ? teacher : this)->model_.config().short_rope_length}};
}

std::vector<PassShare> ModelShard::passes(std::span<const Example> examples,
                                          std::optional<int64_t> micro_batch,
                                          const PrefixSharing& sharing) const {
  const std::optional<Backend::Compilation> compilation = backend_.compilation();
  if (compilation && !layout_.has_mixed_devices) {
    return passes_of(share_of_rank(layout_, rank_.number, examples),
                     micro_batch ? std::optional(*micro_batch * compilation->shards) : std::nullopt,
                     compilation->pass_tokens * compilation->shards);
  }
  return share_batch(layout_, rank_.number, examples, micro_batch,
                     shards_.gathers || rank_.size_along("expert") > 1, sharing);
}

TokenBatch ModelShard::upload(std::span<const Example> examples, int64_t padded_tokens,
                              const PrefixSharing& sharing) const {
  return upload_examples(backend_, examples, padded_tokens, sharing, rank_.size_along("seq"),
                         rank_.index_along("seq"));
}

Var ModelShard::embed(Pass& pass) const {
  if (!shards_.splits_embedding) return model_.embed(pass);
  const TokenBatch batch = pass.batch;
  pass.batch.tokens = own_ids(backend_, batch.tokens, shard_of(model_.token_table()).used[0].front());
  // Learned positions must come into the sum once.
  if (model_ranks_.index() > 0) pass.batch.positions = own_ids(backend_, batch.positions, {});
  const Var share = model_.look_up(pass);
  pass.batch = batch;
  return model_.share(pass, ops::sum_over(pass.tape, model_ranks_, share));
}

std::vector<const SharedSite*> ModelShard::shared_across(int64_t block) const {
  std::vector<const SharedSite*> sites;
  for (const SharedSite& site : model_.parameters().shared) {
    if (site.crosses(block)) sites.push_back(&site);
  }
  return sites;
}

Shape ModelShard::shape_in(const Pass& pass, const SharedSite& site) const {
  if (!site.has_kv_heads) return {pass.batch.tokens.size(), site.width};
  return {pass.batch.tokens.size(), site.width / model_.config().layers[site.maker].attention.kv_heads *
                                        shards_.heads[site.maker].keys.count};
}

Var ModelShard::receive_stream(Pass& pass) const {
  const int before = stages_.index() - 1;
  const auto receive = [&](DType dtype, const Shape& shape) {
    Var x = pass.tape.watch(received(backend_, stages_, before, dtype, shape, pass.batch.filled));
    pass.tape.on_backward([=, this, grad = x.grad, rows = pass.batch.filled] {
      const Tensor gradient =
          grad->sum() ? backend_.as_type(grad->sum(), dtype) : backend_.zeros(dtype, shape);
      backend_.run(op::Send{stages_, before, gradient, rows});
    });
    return x;
  };
  Var stream = receive(DType::f32, {pass.batch.tokens.size(), model_.config().width});
  for (const SharedSite* site : shared_across(shards_.layers.first))
    pass.shared[site->name] = receive(pass.precision, shape_in(pass, *site));
  return stream;
}

void ModelShard::send_stream(Pass& pass, const Var& stream) const {
  const int next = stages_.index() + 1;
  const auto send = [&](const Var& x) {
    backend_.run(op::Send{stages_, next, x.value, pass.batch.filled});
    pass.tape.on_backward([this, next, grad = x.grad, dtype = x.value.dtype(), shape = x.value.shape(),
                           rows = pass.batch.filled] {
      const Tensor gradient = received(backend_, stages_, next, dtype, shape, rows);
      if (grad) grad->add(backend_, gradient);
    });
  };
  send(stream);
  for (const SharedSite* site : shared_across(shards_.layers.end())) send(pass.shared.at(site->name));
}

// A block's weights are gathered while the one before it runs, in both directions.
Var ModelShard::run_block(Pass& pass, int64_t block, const Var& stream, bool is_last_pass) {
  const Range layers = shards_.layers;
  const int64_t next = block == kEmbedding ? layers.first : block + 1;
  pass.tape.on_backward([=, this] {
    gatherer_.drop(block);
    gatherer_.scatter_gradients(block);
    if (is_last_pass) reducer_.add_block(block);
  });
  gatherer_.need(block);
  if (next < layers.end()) gatherer_.prefetch(next);
  Var result = block == kEmbedding ? embed(pass) : model_.run_blocks(pass, stream, block, block + 1);
  gatherer_.drop(block);
  pass.tape.on_backward([=, this] {
    if (block != kEmbedding || embedding_multiplies(shards_)) gatherer_.need(block);
    if (block > layers.first) gatherer_.prefetch(block - 1);
    gatherer_.open_gradients(block);
  });
  return result;
}

std::optional<Var> ModelShard::forward(Pass& pass, bool is_last_pass) {
  if (pass.hooks == &nn::ParallelHooks::none()) pass.hooks = &hooks_;
  Var stream = is_first_stage() ? run_block(pass, kEmbedding, {}, is_last_pass) : receive_stream(pass);
  // Ranks must agree on which gradients are wanted, whatever each of them trains.
  if (!stream.grad && everyone_.size() > 1) stream = pass.tape.watch(stream.value);
  for (int64_t block = shards_.layers.first; block < shards_.layers.end(); ++block)
    stream = run_block(pass, block, stream, is_last_pass);
  if (is_last_stage()) return stream;
  send_stream(pass, stream);
  return std::nullopt;
}

// The head's backward runs at once, so that it is gathered only once.
ops::TokenScores ModelShard::loss(Pass& pass, const Var& stream, const Tensor& token_weights,
                                  bool is_last_pass) {
  Tape& tape = pass.tape;
  const Group vocabulary = shards_.splits_head ? model_ranks_ : Group();
  gatherer_.need(head_block_);
  if (tape.is_recording()) gatherer_.open_gradients(head_block_);
  ops::TokenScores scores;
  tape.nested([&] {
    scores = model_.head_loss(pass, ops::fan_out(tape, vocabulary, model_.final_norm(pass, stream)),
                              token_weights, vocabulary);
  });
  gatherer_.drop(head_block_);
  if (tape.is_recording()) gatherer_.scatter_gradients(head_block_);
  if (is_last_pass && head_block_ != kEmbedding) reducer_.add_block(head_block_);
  return scores;
}

Tensor ModelShard::logits(Pass& pass, const Var& stream, const Tensor& rows) {
  gatherer_.need(head_block_);
  Tensor own = model_.logits(pass, stream, rows);
  gatherer_.drop(head_block_);
  if (!shards_.splits_head) return own;
  std::vector<Range> columns;
  columns.reserve(model_ranks_.size());
  for (int member = 0; member < model_ranks_.size(); ++member)
    columns.push_back(even_share(model_.config().vocabulary, model_ranks_.size(), member));
  return ops::gather_columns(backend_, model_ranks_, own, columns);
}

void ModelShard::teach(Pass& pass, const Var& stream, const std::function<void(const op::Logits&)>& use) {
  gatherer_.need(head_block_);
  use(model_.head_as_teacher(pass, model_.final_norm(pass, stream)));
  gatherer_.drop(head_block_);
}

void ModelShard::finish_gradients() {
  gatherer_.finish_scattering();
  reducer_.finish();
}

}  // namespace shoal
