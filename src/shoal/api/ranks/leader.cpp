#include "shoal/api/ranks/leader.h"

#include "shoal/api/ranks/commands.h"
#include "shoal/api/ranks/rank_saves.h"
#include "shoal/api/ranks/wire_values.h"

namespace shoal {
namespace {

// What the mesh's first rank gets from a command that all its ranks carry out.
template <class Result, class Own>
Result carried_out(Crew& crew, const Message& command, const Own& own) {
  crew.tell_followers(command);
  Result result = crew.own_job() != nullptr ? own(*crew.own_job()) : Result{};
  const int first = crew.setup().layout.mesh.ranks().front();
  return first == 0 ? result : unpack<Result>(crew.links()->receive(first, Channel::control));
}

}  // namespace

StepRecord step_on(Crew& crew, int64_t number, const std::vector<Example>& examples, double learning_rate) {
  return carried_out<StepRecord>(
      crew, pack(RankCommand::step, number, learning_rate, examples),
      [&](RankJob& job) { return job.trainer.value().step(number, examples, learning_rate); });
}

std::function<StepRecord()> start_on(Crew& crew, int64_t number, const std::vector<Example>& examples,
                                     double learning_rate) {
  if (crew.compilation()) return crew.own_job()->trainer.value().start(number, examples, learning_rate);
  return [record = step_on(crew, number, examples, learning_rate)] { return record; };
}

Evaluator evaluator_on(Crew& crew, std::optional<int64_t> micro_batch) {
  const auto score = [&crew, micro_batch](std::span<const Example> examples) {
    const auto scores = carried_out<std::optional<EvalScores>>(
        crew, pack(RankCommand::score, micro_batch, examples),
        [&](RankJob& job) { return job.score(crew.setup().base.precision, examples, micro_batch); });
    if (!scores) crew.fail_for_changed_weights();
    crew.weight_files().check();
    return *scores;
  };
  return {score, crew.setup().layout.mesh, micro_batch, crew.compilation()};
}

void save_from(Crew& crew, CheckpointStore& store, FileSystem& files, Checkpoint checkpoint, bool may_copy) {
  store.wait();
  crew.tell_followers(pack(RankCommand::save, may_copy));
  if (crew.own_job() != nullptr) checkpoint.tensors = crew.own_job()->trainer.value().optimizer().state();
  store.save(
      checkpoint, may_copy,
      crew.followers().empty() ? OtherParts() : parts_from_followers(crew.links(), crew.followers(), files));
}

HostTensor tensor_from(Crew& crew, const std::string& name) {
  crew.tell_followers(pack(RankCommand::tensor, name));
  std::vector<TensorPiece> pieces;
  if (crew.own_job() != nullptr) pieces = crew.own_job()->trainer.value().optimizer().state(name);
  for (const int rank : crew.followers()) {
    std::ranges::move(unpack<std::vector<TensorPiece>>(crew.links()->receive(rank, Channel::control)),
                      std::back_inserter(pieces));
  }
  if (pieces.empty()) fail("no rank holds {}", name);
  return read_region(pieces, whole_region(pieces.front().whole_shape));
}

}  // namespace shoal
