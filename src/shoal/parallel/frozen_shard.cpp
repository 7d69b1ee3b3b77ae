#include "shoal/parallel/frozen_shard.h"

#include <algorithm>

#include "shoal/base/error.h"

namespace shoal {

Layout frozen_layout(const Layout& layout, const ModelConfig& trained, const ModelConfig& frozen) {
  if (frozen.model_type == trained.model_type && frozen.layers.size() == trained.layers.size() &&
      frozen.experts == trained.experts)
    return settled_layout(layout, frozen);

  Layout own{.mesh = layout.mesh,
             .has_mixed_devices = layout.has_mixed_devices,
             .gathers_inputs = layout.gathers_inputs};
  if (frozen.experts == 0) {
    // The two axes are neighbours, so every rank keeps its place.
    Shape sizes = layout.mesh.sizes();
    const auto expert = std::ranges::find(kMeshAxes, "expert") - kMeshAxes.begin();
    sizes[expert - 1] *= std::exchange(sizes[expert], 1);
    own.mesh = Mesh(sizes, layout.mesh.names(), layout.mesh.ranks());
  }
  int64_t before = 0;
  const auto scaled = [&](int64_t layers) {
    return layers * std::ssize(frozen.layers) / std::ssize(trained.layers);
  };
  for (const int64_t count : layout.stage_layers) {
    own.stage_layers.push_back(scaled(before + count) - scaled(before));
    before += count;
  }
  return settled_layout(own, frozen);
}

FrozenShard::FrozenShard(const ModelShard& trained, ModelConfig config, const FrozenOutline& outline,
                         const WeightReader& reader, DType precision, uint64_t seed)
    : model_(std::move(config)),
      shard_(trained.backend(), with_adapter(outline.adapter),
             frozen_layout(trained.layout(), trained.model().config(), model_.config()),
             trained.rank().number, trained.rank().links) {
  shard_.load(reader, {precision, false, outline.quantized}, {precision}, seed,
              outline.shares_base ? &trained.model() : nullptr);
}

Model& FrozenShard::with_adapter(const AdapterOutline& adapter) {
  if (!adapter.empty()) declare_adapter(model_.parameters(), adapter);
  return model_;
}

PassLoss::PassLoss(const Standard& standard, ModelShard& student, Pass& pass)
    : teacher_(standard.teacher),
      student_(student),
      pass_(pass),
      tape_(student.backend(), Tape::Mode::forward_only),
      teachers_pass_{tape_, pass.batch, pass.precision} {
  pass.scoring = {.temperature = standard.temperature, .is_reversed = standard.is_reversed};
  if (teacher_ == nullptr) return;
  if (teacher_->shards().splits_head != student.shards().splits_head)
    fail_input("--shard: the heads of the model and its teacher must be split alike along `model`");
  teachers_stream_ = teacher_->forward(teachers_pass_);
}

ops::TokenScores PassLoss::operator()(const Var& stream, const Tensor& token_weights, bool is_last_pass) {
  if (!teachers_stream_) return student_.loss(pass_, stream, token_weights, is_last_pass);
  ops::TokenScores scores;
  teacher_->teach(teachers_pass_, *teachers_stream_, [&](const op::Logits& logits) {
    pass_.scoring.teacher = logits;
    scores = student_.loss(pass_, stream, token_weights, is_last_pass);
    pass_.scoring.teacher = {};
  });
  return scores;
}

}  // namespace shoal
