#include "shoal/plan/mesh_choice.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "shoal/base/error.h"

namespace shoal::plan {
namespace {

// Planning a mesh takes a few steps for each of its stages, so they are what is rationed.
constexpr int64_t kStagesPlanned = 40;
constexpr size_t kMeshesPlanned = 8;

// Every way to write `ranks` as a product of sizes within `limits`.
void add_shapes(int64_t ranks, std::span<const int64_t> limits, Shape& sizes, std::vector<Shape>& shapes) {
  if (limits.empty()) {
    if (ranks == 1) shapes.push_back(sizes);
    return;
  }
  for (int64_t size = 1; size <= std::min(ranks, limits.front()); ++size) {
    if (ranks % size != 0) continue;
    sizes.push_back(size);
    add_shapes(ranks / size, limits.subspan(1), sizes, shapes);
    sizes.pop_back();
  }
}

std::vector<Shape> possible_shapes(const ModelConfig& config, int64_t ranks) {
  const int64_t experts = std::max<int64_t>(config.experts, 1);
  std::array<int64_t, 6> limits = {std::min<int64_t>(std::ssize(config.layers), 16),
                                   ranks,
                                   experts,
                                   ranks,
                                   config.heads(),
                                   config.heads()};
  for (size_t axis = 0; axis < limits.size(); ++axis) {
    if (config.refused_axes.contains(std::string(kMeshAxes[axis]))) limits[axis] = 1;
  }
  Shape sizes;
  std::vector<Shape> shapes;
  add_shapes(ranks, limits, sizes, shapes);
  // Both of the last two axes share out the heads.
  std::erase_if(shapes, [&](const Shape& shape) { return shape[4] * shape[5] > config.heads(); });
  return shapes;
}

// Seconds for a step, from the weights' count alone. A mesh whose state cannot fit comes after all the
// others.
class RuleOfThumb {
 public:
  RuleOfThumb(const JobShape& job, const Budget& budget, const Hosts& hosts)
      : job_(job), config_(job.model.config), budget_(budget), hosts_(hosts), counts_(config_.weights()) {}

  double seconds(const Shape& shape) const {
    std::array<double, 6> sizes{};
    std::ranges::copy(shape, sizes.begin());
    const auto [pipeline, data, expert, fsdp, seq, model] = sizes;
    const bool is_bf16 = job_.settings.precision == DType::bf16;
    const double element = is_bf16 ? 2 : 4;
    const double passes = std::ceil(real(job_.batch_size) / (data * expert * fsdp));
    const double tokens = real(job_.examples.typical) / seq;
    const double layers = real(std::ssize(config_.layers)) / pipeline;
    const double stream = tokens * real(config_.width) * element * layers;
    const double weights =
        (real(counts_.all - counts_.experts) + real(counts_.experts) / expert) / (pipeline * model);
    const double trained = job_.adapter.empty() ? weights : weights / 100;

    const double largest_table = job_.adapter.empty() ? 10 * real(config_.vocabulary * config_.width) : 0;
    const double copies = budget_.is_pooled ? pipeline * data * expert * fsdp * seq * model : 1;
    const double room = real(budget_.of(0)) / copies -
                        real(least_state_bytes(job_)) * weights / real(counts_.all) / fsdp * 1.15 -
                        largest_table;
    if (room < 2 * stream * pipeline) return 1e12 - room / 1e6;
    const double examples_held = room / (stream * (6 + 16 / model));
    const bool recomputes = examples_held < std::min(pipeline, passes);

    const double heads = real(config_.kv_heads()) < model ? real(config_.heads()) : real(config_.kv_heads());
    const auto rounding = [](double share) { return std::ceil(share) / share; };
    const double unevenness = rounding(heads / model) * (pipeline > 1 ? rounding(layers + 1 / pipeline) : 1);
    const double computing = (recomputes ? 8 : 6) * real(counts_.active) * tokens / (pipeline * model) *
                             unevenness / hosts_.machine.rate_of(is_bf16 ? Unit::bf16 : Unit::f32);
    const double waiting =
        (recomputes ? 1.5 : 1) *
        (sending(8 * stream, model, 1, 8 * layers) + sending(6 * stream / model, seq, model, 8 * layers) +
         sending(4 * stream * real(config_.top_k), expert, fsdp * seq * model, 5 * layers));
    const double joined =
        std::clamp(std::min(real(job_.gathering_tokens) / tokens, std::floor(examples_held)), 1.0,
                   pipeline == 1 ? passes : 1);
    const double gathering =
        sending(2 * element * weights + 4 * trained, fsdp, seq * model, 3 * layers) / joined;
    const double summing =
        sending(8 * trained / fsdp, data * seq, data > 1 ? expert * fsdp * model : model, layers);
    const double pass = std::hypot(computing + waiting, gathering);
    return pass * (passes + pipeline - 2) + std::hypot(pass, summing);
  }

 private:
  static double real(uint64_t count) { return static_cast<double>(count); }

  // Along an axis of this size, whose neighbours are `stride` ranks apart.
  double sending(double bytes, double size, double stride, double rounds) const {
    const Link& link = size * stride <= real(hosts_.ranks) ? hosts_.within : hosts_.across;
    return size == 1 ? 0 : bytes * (size - 1) / size / link.rate + rounds * link.latency;
  }

  const JobShape& job_;
  const ModelConfig& config_;
  const Budget& budget_;
  const Hosts& hosts_;
  WeightCounts counts_;
};

bool is_better(const MeshChoice& one, const MeshChoice& other) {
  if (one.fit.fits() != other.fit.fits()) return one.fit.fits();
  return one.fit.fits() ? one.time.seconds < other.time.seconds : one.fit.needed < other.fit.needed;
}

}  // namespace

MeshChoice choose_mesh(JobShape job, OpenChoices open, const Budget& budget, const Topology& topology) {
  const RuleOfThumb thumb(job, budget, topology.hosts.front());
  std::multimap<double, Shape> ranked;
  for (const Shape& shape : possible_shapes(job.model.config, topology.ranks()))
    ranked.emplace(thumb.seconds(shape), shape);

  std::optional<MeshChoice> best;
  std::string last_refusal;
  int64_t stages = 0;
  size_t meshes = 0;
  std::map<int64_t, int> of_depth;
  for (const auto& [guess, shape] : ranked) {
    const bool has_fit = best && best->fit.fits();
    const int64_t patience = has_fit ? 1 : 2;
    if (best && (stages >= patience * kStagesPlanned || meshes >= patience * kMeshesPlanned)) break;
    if (has_fit && guess > 2 * ranked.begin()->first) break;
    // The rule of thumb errs alike for all meshes of a depth, so other depths get their turn.
    if (has_fit && ++of_depth[shape.front()] > (shape.front() == 1 ? 3 : 1)) continue;
    try {
      const Mesh mesh(shape, AxisNames(kMeshAxes.begin(), kMeshAxes.end()));
      job.layout = settled_layout({.mesh = mesh,
                                   .specs = job.layout.specs,
                                   .schedule = job.layout.schedule,
                                   .gathers_inputs = job.layout.gathers_inputs},
                                  job.model.config);
      MeshChoice choice{job.layout, best_fit(job, open, budget)};
      JobShape chosen = job;
      chosen.settings = choice.fit.settings;
      if (choice.fit.fits())
        choice.time = step_time(rank_steps(chosen, kinds_on(chosen, topology), topology));
      if (!best || is_better(choice, *best)) best = std::move(choice);
      stages += shape.front();
      ++meshes;
    } catch (const InputError& error) {
      last_refusal = error.what();
    }
  }
  if (!best)
    fail_input("--mesh auto: no mesh of {} ranks suits this job: {}", topology.ranks(), last_refusal);
  return *best;
}

}  // namespace shoal::plan
