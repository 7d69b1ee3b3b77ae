#include "shoal/infer/mesh/step_wire.h"

namespace shoal {
namespace {

void put_ints(WireWriter& writer, std::span<const int32_t> values) {
  writer.put({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

void put_draw(WireWriter& writer, const Draw& draw) {
  writer.put(draw.temperature).put(draw.top_k).put(draw.top_p).put(draw.min_p).put(draw.uniform);
  writer.put(draw.allowed).put(draw.adjustments.size());
  for (const auto& [token, penalty, bias] : draw.adjustments) writer.put(token).put(penalty).put(bias);
}

Draw get_draw(WireReader& reader) {
  Draw draw{reader.get<float>(), reader.get<int64_t>(), reader.get<float>(), reader.get<float>(),
            reader.get<float>()};
  draw.allowed = reader.list<uint32_t>();
  for (auto left = reader.get<size_t>(); left > 0; --left)
    draw.adjustments.push_back({reader.get<int32_t>(), reader.get<float>(), reader.get<float>()});
  return draw;
}

void put_scored(WireWriter& writer, const ScoredToken& scored) {
  writer.put(scored.token).put(scored.log_prob).put(scored.alternatives.size());
  for (const auto& [token, log_prob] : scored.alternatives) writer.put(token).put(log_prob);
}

ScoredToken get_scored(WireReader& reader) {
  ScoredToken scored{reader.get<int32_t>(), reader.get<float>()};
  for (auto left = reader.get<size_t>(); left > 0; --left)
    scored.alternatives.push_back({reader.get<int32_t>(), reader.get<float>()});
  return scored;
}

}  // namespace

void put_step(WireWriter& writer, const SequenceStep& step, bool sampling) {
  for (const std::span<const int32_t> list : {step.tokens, step.pages, step.targets}) put_ints(writer, list);
  writer.put(step.position).put(step.adapter).put(step.pool).put(step.log_prob).put(step.alternatives);
  writer.put(step.draw != nullptr);
  if (step.draw != nullptr) put_draw(writer, sampling ? *step.draw : Draw{});
}

ReceivedSteps::ReceivedSteps(WireReader& reader) {
  for (auto left = reader.get<size_t>(); left > 0; --left) {
    SequenceStep& step = steps_.emplace_back();
    for (std::span<const int32_t>* list : {&step.tokens, &step.pages, &step.targets})
      *list = lists_.emplace_back(reader.list<int32_t>());
    step.position = reader.get<int32_t>();
    step.adapter = reader.get<int32_t>();
    step.pool = reader.get<int32_t>();
    step.log_prob = reader.get<bool>();
    step.alternatives = reader.get<int64_t>();
    if (reader.get<bool>()) step.draw = &draws_.emplace_back(get_draw(reader));
  }
}

void put_result(WireWriter& writer, const StepResult& result) {
  writer.put(result.chosen.has_value()).put(result.scores.size());
  if (result.chosen) put_scored(writer, *result.chosen);
  for (const ScoredToken& scored : result.scores) put_scored(writer, scored);
}

StepResult get_result(WireReader& reader) {
  StepResult result;
  const bool has_chosen = reader.get<bool>();
  const auto scores = reader.get<size_t>();
  if (has_chosen) result.chosen = get_scored(reader);
  while (result.scores.size() < scores) result.scores.push_back(get_scored(reader));
  return result;
}

}  // namespace shoal
