#include "shoal/ops/experts.h"

#include <numeric>

#include "shoal/ops/basic.h"
#include "shoal/ops/collectives.h"

namespace shoal::ops {

Routed route(Tape& tape, const Var& logits, const Examples& examples, Choosing choosing,
             const RouterTraining& training, const Group& group) {
  Backend& backend = tape.backend();
  const int64_t tokens = logits.value.rows();
  const int64_t experts = logits.value.columns();
  const Tensor all_logits = gather_rows(backend, group, logits.value);
  Tensor& scores = choosing.preference.scores;
  if (scores) scores = gather_rows(backend, group, scores);
  const int64_t top_k = choosing.top_k;
  const bool renormalize = choosing.renormalize;
  const int64_t first = tokens * group.index();
  const op::Routing routing{.choices = backend.empty(DType::i32, {all_logits.rows(), top_k}),
                            .seats = backend.empty(DType::i32, {tokens, top_k}),
                            .sources = backend.empty(DType::i32, {tokens * top_k}),
                            .offsets = backend.empty(DType::i32, {experts + 1})};
  const Tensor weights = backend.empty(DType::f32, {tokens, top_k});
  const bool counts = tape.is_rehearsing() || (tape.is_recording() && !tape.is_replaying());
  const Tensor statistics = counts ? backend.zeros(DType::f32, {experts + 2}) : Tensor{};
  backend.run(op::Route{all_logits, examples.ids, renormalize, training.capacity_factor, routing, weights,
                        statistics, first, choosing.preference, examples.members});

  const auto step = [=](Backend& on, const Tensor& dweights) {
    const Tensor token_weight = training.token_weight ? training.token_weight : on.zeros(DType::f32, {1});
    const Tensor dlogits = on.empty_like(logits.value);
    on.run(op::RouteBackward{all_logits, examples.ids, routing, dweights, token_weight, renormalize,
                             training.balance, training.z, dlogits, first, examples.members});
    logits.grad->add(on, dlogits);
  };
  return {routing, tape.record(weights, tape.tracks(logits), step), first, statistics};
}

Var by_choice(Tape& tape, const Var& table, const Routed& routed) {
  const Tensor& weights = routed.weights.value;
  Tensor choices = routed.routing.choices;
  if (choices.rows() > weights.rows()) {
    std::vector<int32_t> own(weights.rows());
    std::iota(own.begin(), own.end(), routed.first_token);
    choices = take_rows(tape, {choices}, tape.backend().upload_ints(own), DType::i32).value;
  }
  const Var column = reshaped(tape, table, {table.value.size(), 1});
  return reshaped(tape, take_rows(tape, column, choices, DType::f32), weights.shape());
}

Var combine(Tape& tape, const Var& rows, const Routed& routed) {
  const Tensor& seats = routed.routing.seats;
  const Var& weights = routed.weights;
  const Tensor y = tape.backend().empty(DType::f32, {seats.rows(), rows.value.columns()});
  tape.backend().run(op::Combine{rows.value, seats, weights.value, y});
  return tape.record(y, tape.tracks(rows) || tape.tracks(weights), [=](Backend& backend, const Tensor& dy) {
    const Tensor drows = backend.empty_like(rows.value);
    const Tensor dweights = backend.empty_like(weights.value);
    backend.run(op::CombineBackward{rows.value, seats, weights.value, dy, drows, dweights});
    if (rows.grad) rows.grad->add(backend, drows);
    if (weights.grad) weights.grad->add(backend, dweights);
  });
}

}  // namespace shoal::ops
