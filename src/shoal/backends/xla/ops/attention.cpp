// Splits attention over the mesh. Each device gets whole segments and some of the heads: the tokens that
// `seq` has cut apart come together, and its devices share the heads instead.
#include "shoal/backends/xla/ops/attention.h"

#include <numeric>

namespace shoal::xla {
namespace {

class HeadSplit {
 public:
  HeadSplit(Lowering& l, const Tensor& q, const Tensor& k, int64_t head_dim)
      : l_(l), tokens_(q.rows()), head_dim_(head_dim), kv_heads_(k.columns() / head_dim) {
    Axes axes;
    for (const Axis axis : {Axis::model, Axis::seq}) {
      if (q.columns() / head_dim % (l.mesh().ways(axes) * l.mesh()[axis]) == 0) axes.push_back(axis);
    }
    copies_ = std::lcm(kv_heads_, l.mesh().ways(axes)) / kv_heads_;
    spec_ = {{Axis::data, Axis::fsdp, Axis::expert}, axes};
  }

  const Spec& spec() const { return spec_; }

  Split queries(const Tensor& tensor) const {
    return {reshape(l_.read(tensor), {tokens_, -1, head_dim_}), spec_};
  }

  // Where there are too few KV heads to go round, they are repeated.
  Split keys(const Tensor& tensor) const {
    const Value once = reshape(l_.read(tensor), {tokens_, kv_heads_, 1, head_dim_});
    return {reshape(broadcast(once, {tokens_, kv_heads_, copies_, head_dim_}), {tokens_, -1, head_dim_}),
            spec_};
  }

  Value sum_of_copies(Value gradient) const {
    return copies_ == 1 ? gradient
                        : sum(reshape(to_f32(gradient), {tokens_, kv_heads_, copies_, head_dim_}), 2);
  }

 private:
  Lowering& l_;
  int64_t tokens_, head_dim_, kv_heads_;
  int64_t copies_;
  Spec spec_;
};

int64_t block_size(const Lowering& l) { return l.is_accelerator() ? 256 : 128; }

}  // namespace

void lower(Lowering& l, const InRows<op::Attention>& placed) {
  const op::Attention& op = placed.op;
  const HeadSplit heads(l, op.q, op.k, op.spec.head_dim);
  const Body attend = [&](const Values& in) {
    const AttentionInputs inputs{in[0], in[1], in[2], in[3]};
    const Values out = placed.rows.length > 0 ? cudnn_attention(inputs, op.spec, placed.rows)
                                              : blockwise_attention(inputs, op.spec, block_size(l));
    return Values{to(out[0], type_of(op.y.dtype())), out[1]};
  };
  const Values out = l.per_device(
      {heads.queries(op.q), heads.keys(op.k), heads.keys(op.v), {l.read(op.segments), heads.spec()}},
      {heads.spec(), heads.spec()}, attend);
  l.write(op.y, out[0]);
  l.write(op.log_sums, out[1]);
}

void lower(Lowering& l, const InRows<op::AttentionBackward>& placed) {
  const op::AttentionBackward& op = placed.op;
  const HeadSplit heads(l, op.q, op.k, op.spec.head_dim);
  const Body backward = [&](const Values& in) {
    const AttentionInputs inputs{in[0], in[1], in[2], in[3], in[4], in[5], in[6]};
    return placed.rows.length > 0 ? cudnn_attention_backward(inputs, op.spec, placed.rows)
                                  : blockwise_attention_backward(inputs, op.spec, block_size(l));
  };
  const Values out = l.per_device({heads.queries(op.q),
                                   heads.keys(op.k),
                                   heads.keys(op.v),
                                   {l.read(op.segments), heads.spec()},
                                   heads.queries(op.y),
                                   {l.read(op.log_sums), heads.spec()},
                                   heads.queries(op.dy)},
                                  std::vector(3, heads.spec()), backward);
  l.write(op.dq, out[0]);
  l.write(op.dk, heads.sum_of_copies(out[1]));
  l.write(op.dv, heads.sum_of_copies(out[2]));
}

}  // namespace shoal::xla
