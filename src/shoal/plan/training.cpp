#include "shoal/plan/training.h"

#include <cmath>
#include <numeric>

namespace shoal::plan {
namespace {

// For each place along the batch axes, as share_batch deals out equal examples.
std::vector<int64_t> example_counts(const JobShape& job) {
  const std::vector<double>& shares = job.layout.batch_shares;
  const int64_t replicas = job.layout.mesh.size_along(batch_axes());
  const int64_t each = replicas / std::ssize(shares);
  const double scale = static_cast<double>(job.batch_size) / static_cast<double>(each) /
                       std::reduce(shares.begin(), shares.end());
  std::vector<int64_t> counts;
  for (double end = 0; std::ssize(counts) < replicas;) {
    const double start = end;
    end += shares[counts.size() / each] * scale;
    counts.push_back(std::llround(end) - std::llround(start));
  }
  return counts;
}

// One rank with its part of the model loaded, on the shape backend.
class Rehearsal {
 public:
  Rehearsal(const JobShape& job, int rank)
      : job_(job),
        backend_(Expected{}),
        model_(job.model.config),
        shard_(backend_, with_adapter(), job.layout, rank) {
    const DType precision = job.settings.precision;
    shard_.load(shape_reader(model_, job.model),
                {precision, job.adapter.empty(), job.model.quantized, job.lean}, {precision, true});
    companions_.emplace(job, backend_, shard_);
    TrainerSettings apart = job.settings;
    apart.shares_prefixes = false;  // the stand-ins are all alike
    trainer_.emplace(shard_, apart, companions_->teacher());

    const std::vector<int64_t> counts = example_counts(job);
    const Mesh& mesh = job.layout.mesh;
    examples_ = counts[mesh.index_along(batch_axes(), rank)];
    const bool is_in_step = shard_.shards().gathers || mesh.size_along({"expert"}) > 1;
    most_examples_ = std::max<int64_t>(is_in_step ? std::ranges::max(counts) : examples_, 1);
  }

  MemoryUse memory() {
    const uint64_t at_rest = backend_.live_bytes();
    const Companions::Decoding decoding = companions_->decode(examples_);
    const int64_t examples = std::clamp<int64_t>(examples_, 1, job_.settings.micro_batch);
    const int64_t length = (job_.examples.largest_pass(examples) + examples - 1) / examples;
    const int64_t passes = pass_count(job_.settings.micro_batch);
    // One more than the stage holds at once, since later passes find the arena as earlier ones left it.
    const int64_t stages_left = shard_.rank().size_along("pipeline") - shard_.rank().index_along("pipeline");
    const bool holds_all =
        job_.layout.schedule == PipelineSchedule::gpipe && job_.layout.stage_layers.size() > 1;
    step(std::vector(holds_all ? passes : std::min(passes, stages_left + 1), examples), length);

    const UpdatedBytes updated = backend_.updated_bytes();
    // Packed, a token waiting to be shuffled takes about four bytes. One of the step, with its copies, its
    // weight and its loss, takes about 128.
    const uint64_t data = 4 * job_.examples.typical * (job_.examples.held + 32 * job_.batch_size);
    return {.weights = at_rest - updated.gradients - updated.state,
            .gradients = updated.gradients,
            .optimizer = updated.state,
            .activations = std::max(backend_.resident_bytes() - at_rest, decoding.step_bytes),
            .cache = decoding.cache_bytes,
            .writing = shard_.rank().number == 0 ? writing_bytes() : 0,
            .program = program_bytes(job_.model, model_) + thread_bytes(job_.threads) + data,
            .mapped = backend_.mapped_bytes()};
  }

  StepWork work() {
    const int64_t typical = job_.examples.typical;
    const int64_t added = job_.added_rows();
    const int64_t each = std::min(1 + (job_.settings.micro_batch - 1) * typical / added, most_examples_);
    const int64_t last = std::max<int64_t>(examples_ - (pass_count(each) - 1) * each, 0);
    // Shorter examples apart stand for those that share their starts.
    const int64_t length = added + (typical - added) / each;
    const double shortened = static_cast<double>(typical) / static_cast<double>(length);
    StepWork work{.last_pass_only = step({last}, length, shortened), .passes = pass_count(each)};
    work.one_more_pass = step({std::min(each, examples_), last}, length, shortened);
    work.rollouts = companions_->decode(examples_).work;
    return work;
  }

 private:
  int64_t pass_count(int64_t examples) const { return (most_examples_ + examples - 1) / examples; }

  Model& with_adapter() {
    if (!job_.adapter.empty()) declare_adapter(model_.parameters(), job_.adapter);
    return model_;
  }

  // The largest tensor is put together from the messages that bring its parts, and converted.
  uint64_t writing_bytes() const {
    if (!job_.adapter.empty()) return 0;
    const uint64_t elements = model_.config().vocabulary * model_.config().width;
    const DType master = job_.lean ? DType::bf16 : DType::f32;
    const DType saved = job_.settings.precision == DType::f32 ? DType::f32 : job_.model.stored;
    const auto has_whole = [&](const Parameter& table) {
      return std::ranges::any_of(shard_.shards().parameters, [&](const ParameterShard& holding) {
        return holding.parameter == &table && holding.is_owner && !table.region;
      });
    };
    const bool gathers = !has_whole(model_.token_table()) || !has_whole(model_.head());
    return elements * ((gathers ? 2 * size_of(master) : 0) + (saved != master ? size_of(saved) : 0));
  }

  // A pass for each count of examples. They have the keys and the targets of ones `shortened` times as long.
  std::vector<Work> step(const std::vector<int64_t>& counts, int64_t length, double shortened = 1) {
    const std::vector<Example> group = stand_in_group(*job_.settings.objective, length);
    std::vector<Example> examples;
    for (int64_t i = 0; i < std::ranges::max(counts); ++i)
      examples.insert(examples.end(), group.begin(), group.end());
    StepShare share{.tokens = 1, .targets = 1};
    for (const int64_t count : counts)
      share.passes.push_back({std::span(examples).first(count * group.size())});
    backend_.expect({static_cast<double>(group.front().inputs.size()) * shortened,
                     std::min(job_.examples.target_share * shortened, 1.0), 0, job_.rounds_gradients,
                     job_.narrows_products});
    backend_.take_work();
    for (const PassShare& pass : share.passes) companions_->run_reference(pass.examples);
    trainer_->step(1, share, 0);
    return backend_.take_work();
  }

  const JobShape& job_;
  ShapeBackend backend_;
  Model model_;
  ModelShard shard_;
  std::optional<Companions> companions_;
  std::optional<Trainer> trainer_;
  int64_t examples_ = 0;
  int64_t most_examples_ = 0;  // of the ranks that this one keeps in step with
};

}  // namespace

std::vector<Example> stand_in_group(const Objective& objective, int64_t tokens) {
  const int64_t length = (tokens + objective.group_size() - 1) / objective.group_size();
  Example example{.inputs = std::vector<int32_t>(length),
                  .targets = std::vector<int32_t>(length),
                  .positions = std::vector<int32_t>(length),
                  .continues_group = true,
                  .advantage = 1,
                  .reference_log_probs = std::vector<double>(length)};
  std::iota(example.positions.begin(), example.positions.end(), 0);
  std::vector group(objective.group_size(), example);
  group.front().continues_group = false;
  return group;
}

int64_t JobShape::most_examples_of_a_rank() const { return std::ranges::max(example_counts(*this)); }

RankKinds kinds_of_ranks(const JobShape& job, const std::function<int64_t(int)>& place) {
  const Mesh& mesh = job.layout.mesh;
  const ModelConfig& config = job.model.config;
  const std::vector<int64_t> counts = example_counts(job);
  const int64_t models = mesh.size_along({"model"});
  const int64_t within_replica = models * mesh.size_along({"seq"});
  const int64_t within_expert = within_replica * mesh.size_along({"fsdp"});
  const int64_t experts = mesh.size_along({"expert"});
  std::map<std::array<int64_t, 5>, size_t> known;
  RankKinds kinds;
  // Places are row-major over kMeshAxes. Along `fsdp` and `seq` the first has the largest piece, by one row.
  for (int64_t at = 0; at < mesh.size(); ++at) {
    const int rank = mesh.ranks()[at];
    const std::array traits = {
        at / within_replica / std::ssize(counts), counts[at / within_replica % std::ssize(counts)],
        even_share(config.experts, experts, at / within_expert % experts).count,
        even_share(config.kv_heads() < models ? config.heads() : config.kv_heads(), models, at % models)
            .count,
        place ? place(rank) : 0};
    const auto [entry, is_new] = known.try_emplace(traits, kinds.size());
    if (is_new) kinds.emplace_back();
    kinds[entry->second].push_back(rank);
  }
  return kinds;
}

MemoryUse training_memory(const JobShape& job, int rank) { return Rehearsal(job, rank).memory(); }

StepWork training_work(const JobShape& job, int rank) { return Rehearsal(job, rank).work(); }

uint64_t least_state_bytes(const JobShape& job) {
  const WeightCounts counts = job.model.config.weights();
  const double frozen =
      job.frozen && !job.frozen->outline.shares_base ? job.frozen->model.least_frozen_bytes() : 0;
  if (job.adapter.empty()) return counts.all * (job.lean ? 10 : 16) + static_cast<uint64_t>(frozen);
  return static_cast<uint64_t>(job.model.least_frozen_bytes() + frozen);
}

}  // namespace shoal::plan
