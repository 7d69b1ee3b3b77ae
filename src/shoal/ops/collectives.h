// Differentiable operations between ranks. For a group of one, each is the plain operation, or nothing.
#pragma once

#include "shoal/ops/attention.h"

namespace shoal::ops {

// The sum of the members' x, which is given up. Every member then has the same gradient.
Var sum_over(Tape& tape, const Group& group, const Var& x);

// x, which all members have, for each to use in its own way. Their gradients are summed.
Var fan_out(Tape& tape, const Group& group, const Var& x);

// Without a gradient: the members' matrices one above the other, or side by side with these columns each.
Tensor gather_rows(Backend& backend, const Group& group, const Tensor& x);
Tensor gather_columns(Backend& backend, const Group& group, const Tensor& x,
                      const std::vector<Range>& columns);

// The same with a gradient, for each member to use in its own way.
Var gather_columns(Tape& tape, const Group& group, const Var& x, const std::vector<Range>& columns);

// Attention where the members hold equal consecutive runs of the tokens, and `segments` covers them all.
// Each attends for some of the KV heads.
Var attention_over(Tape& tape, const Group& group, const AttentionInputs& in, const Segments& segments,
                   const op::AttentionSpec& spec);

// `experts` are each member's, and `offsets` a Routing's.
op::ExpertTraffic count_expert_rows(Backend& backend, const Group& group, std::vector<Range> experts,
                                    const Tensor& offsets);
Var to_experts(Tape& tape, const op::ExpertTraffic& traffic, const Var& sorted);
// Back into `rows` rows, as many as were sorted.
Var from_experts(Tape& tape, const op::ExpertTraffic& traffic, const Var& results, int64_t rows);

}  // namespace shoal::ops
