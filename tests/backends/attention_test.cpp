#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "backends/suite.h"
#include "support/errors.h"

namespace shoal::test {
namespace {

struct AttentionCase {
  Ids segments;
  int64_t heads, kv_heads, head_dim;
  int64_t window = 0;
  double spread = 2;
  float cap = 0;

  op::AttentionSpec spec() const { return {head_dim, 0.4F, window, cap}; }
};

struct AttentionValues {
  Input q, k, v, dy;
};

// Without dy, only the forward pass.
struct AttentionReference {
  AttentionReference(const AttentionCase& sizes, const AttentionValues& in)
      : y(in.q.rows, in.q.columns),
        log_sums(in.q.rows, sizes.heads),
        dq(y),
        dk(in.k.rows, in.k.columns),
        dv(dk) {
    int64_t first = 0;
    for (int64_t token = 0; token < y.rows; ++token) {
      if (sizes.segments[token] != sizes.segments[first]) first = token;
      if (sizes.window > 0 && token - first == sizes.window) ++first;
      if (sizes.segments[token] == 0) continue;
      for (int64_t head = 0; head < sizes.heads; ++head) attend(sizes, in, first, token, head);
    }
  }

  void attend(const AttentionCase& sizes, const AttentionValues& in, int64_t first, int64_t token,
              int64_t head) {
    const int64_t width = sizes.head_dim;
    const int64_t own = head * width;
    const int64_t shared = head / (sizes.heads / sizes.kv_heads) * width;
    const double scale = sizes.spec().scale;
    const double* q = in.q[token] + own;
    Array row(1, token + 1);
    double* p = row[0];
    Array slopes(1, token + 1, scale);
    for (int64_t key = first; key <= token; ++key) {
      p[key] = scale * dot(q, in.k[key] + shared, width);
      if (sizes.cap == 0) continue;
      slopes[0][key] /= std::pow(std::cosh(p[key] / sizes.cap), 2);
      p[key] = sizes.cap * std::tanh(p[key] / sizes.cap);
    }
    const double log_sum = log_sums[token][head] = log_sum_exp(p + first, token + 1 - first);
    double* out = y[token] + own;
    for (int64_t key = first; key <= token; ++key) {
      p[key] = std::exp(p[key] - log_sum);
      add_scaled(p[key], in.v[key] + shared, out, width);
    }
    if (!in.dy) return;
    const double* dy = in.dy[token] + own;
    const double mean = dot(dy, out, width);
    for (int64_t key = first; key <= token; ++key) {
      const double dscore = slopes[0][key] * p[key] * (dot(dy, in.v[key] + shared, width) - mean);
      add_scaled(dscore, in.k[key] + shared, dq[token] + own, width);
      add_scaled(dscore, q, dk[key] + shared, width);
      add_scaled(p[key], dy, dv[key] + shared, width);
    }
  }

  Array y, log_sums, dq, dk, dv;
};

Array rows_at(const Array& array, const Ids& rows) {
  Array taken(std::ssize(rows), array.columns);
  for (int64_t i = 0; i < taken.rows; ++i) std::copy_n(array[rows[i]], array.columns, taken[i]);
  return taken;
}

// Each pair is a sequence's id and how many of its next tokens the call takes.
using CacheCall = std::vector<std::pair<int32_t, int>>;

struct CacheStep {
  Ids segments, positions;
  Input q, k, v;
  Array y;
};

class Attention : public Operations {
 protected:
  AttentionValues random_values(const AttentionCase& sizes) {
    const int64_t tokens = std::ssize(sizes.segments);
    return {random(dtype(), tokens, sizes.heads * sizes.head_dim, sizes.spread),
            random(dtype(), tokens, sizes.kv_heads * sizes.head_dim),
            random(dtype(), tokens, sizes.kv_heads * sizes.head_dim)};
  }

  static op::Attention check_forward(Rig& rig, const AttentionCase& sizes, const AttentionValues& in,
                                     const AttentionReference& expected) {
    op::Attention forward{.q = rig.in(in.q),
                          .k = rig.in(in.k),
                          .v = rig.in(in.v),
                          .segments = rig.in(sizes.segments),
                          .spec = sizes.spec(),
                          .y = rig.out(dtype(), expected.y),
                          .log_sums = rig.out(DType::f32, expected.log_sums)};
    rig.run(forward);
    rig.expect("y", forward.y, expected.y, if_bf16(1));
    rig.expect("log_sums", forward.log_sums, expected.log_sums);
    return forward;
  }

  void check(const AttentionCase& sizes) {
    SCOPED_TRACE(fmt::format("{} tokens, window {}", sizes.segments.size(), sizes.window));
    AttentionValues in = random_values(sizes);
    in.dy = random(dtype(), in.q.rows, in.q.columns);
    const AttentionReference expected(sizes, in);
    on_every_backend([&](Rig& rig) {
      const op::Attention f = check_forward(rig, sizes, in, expected);
      const op::AttentionBackward backward{f.q,
                                           f.k,
                                           f.v,
                                           f.segments,
                                           f.y,
                                           f.log_sums,
                                           rig.in(in.dy),
                                           f.spec,
                                           rig.out(dtype(), in.q),
                                           rig.out(dtype(), in.k),
                                           rig.out(dtype(), in.v)};
      rig.run(backward);
      // The saved y is rounded, and so are the scores' gradients.
      rig.expect("dq", backward.dq, expected.dq, if_bf16(2));
      rig.expect("dk", backward.dk, expected.dk, if_bf16(2));
      rig.expect("dv", backward.dv, expected.dv, if_bf16(1));
    });
  }

  // Feeding the segments piece by piece through a cache must give what attention over the whole gives.
  void check_cached(const AttentionCase& sizes, int64_t page_size, const std::vector<CacheCall>& calls) {
    const AttentionValues in = random_values(sizes);
    const std::vector<CacheStep> steps = cache_steps(sizes, in, calls);
    const int64_t sequences = *std::ranges::max_element(sizes.segments);
    const int64_t pages_each = in.q.rows / page_size + 1;
    Ids table(sequences * pages_each, -1);
    auto page = static_cast<int32_t>(table.size());
    for (int64_t index = 0; index < pages_each; ++index) {  // backwards and interleaved
      for (int32_t id = 1; id <= sequences; ++id) {
        const int64_t length = std::count(sizes.segments.begin(), sizes.segments.end(), id);
        if (index * page_size < length) table[(id - 1) * pages_each + index] = --page;
      }
    }
    on_every_backend([&](Rig& rig) {
      const Shape pool = {std::ssize(table), sizes.kv_heads, page_size, sizes.head_dim};
      const Tensor keys = rig.out(dtype(), pool);
      const Tensor values = rig.out(dtype(), pool);
      for (const CacheStep& step : steps) {
        const Tensor y = rig.out(dtype(), step.y);
        Ids held = table;  // without the pages behind each window
        for (size_t i = 0; i < step.segments.size(); ++i) {
          const int32_t id = step.segments[i];
          if (id == 0 || (i > 0 && step.segments[i - 1] == id)) continue;
          std::fill_n(held.begin() + (id - 1) * pages_each,
                      op::first_visible(step.positions[i], sizes.spec().window) / page_size, -1);
        }
        rig.run(op::CachedAttention{rig.in(step.q), rig.in(step.k), rig.in(step.v), rig.in(step.segments),
                                    rig.in(step.positions), rig.in(held, {sequences, pages_each}),
                                    sizes.spec(), keys, values, y});
        rig.expect("y", y, step.y, if_bf16(1));
      }
    });
  }

 private:
  static std::vector<CacheStep> cache_steps(const AttentionCase& sizes, const AttentionValues& in,
                                            const std::vector<CacheCall>& calls) {
    const Array y = AttentionReference(sizes, in).y;
    std::map<int32_t, int32_t> fed;
    std::vector<CacheStep> steps;
    for (const CacheCall& call : calls) {
      const Ids segments = repeated_ids(call);
      Ids positions;
      Ids rows;
      for (const int32_t id : segments) {
        const auto first = std::ranges::find(sizes.segments, id);
        positions.push_back(id == 0 ? 0 : fed[id]++);
        rows.push_back(static_cast<int32_t>(first - sizes.segments.begin()) + positions.back());
      }
      const auto taken = [&](const Input& whole) { return Input(rows_at(whole, rows), dtype()); };
      steps.push_back({segments, positions, taken(in.q), taken(in.k), taken(in.v), rows_at(y, rows)});
    }
    return steps;
  }
};

INSTANTIATE_TEST_SUITE_P(In, Attention, both_dtypes(), dtype_label);

TEST_P(Attention, SegmentsWithPaddingAndGroupedHeads) {
  check({repeated_ids({{0, 2}, {1, 1}, {2, 49}, {1, 17}, {0, 3}, {5, 48}, {0, 1}}), 6, 2, 7});
  check({repeated_ids({{1, 2}, {2, 21}}), 2, 2, 64});
  check({repeated_ids({{1, 19}}), 1, 1, 1});
  check({repeated_ids({{0, 3}}), 2, 1, 4});
}

TEST_P(Attention, SegmentLongerThanATileOfKeys) { check({repeated_ids({{1, 435}}), 1, 1, 6}); }

TEST_P(Attention, SeveralLongSegmentsOfWideHeads) {
  check({repeated_ids({{1, 129}, {2, 64}, {3, 65}}), 2, 1, 80});
}

TEST_P(Attention, SlidingWindow) {
  check({repeated_ids({{1, 3}, {2, 101}}), 2, 1, 10, 4});
  check({repeated_ids({{1, 110}}), 1, 1, 5, 49});
  // The window straddles two tiles of keys, and some rows of a tile see nothing of the second.
  check({repeated_ids({{1, 433}}), 1, 1, 2, 370});
}

TEST_P(Attention, CappedScores) {
  check({repeated_ids({{1, 3}, {2, 70}}), 2, 1, 10, 30, 2, 1.5F});
  check_cached({repeated_ids({{1, 70}}), 2, 1, 10, 30, 2, 1.5F}, 16, {{{1, 69}}, {{1, 1}}});
}

TEST_P(Attention, ScoresTooLargeForAPlainExponential) {
  const AttentionCase sizes{repeated_ids({{1, 20}}), 1, 1, 1, 0, 400};
  const AttentionValues in = random_values(sizes);
  const AttentionReference expected(sizes, in);
  on_every_backend([&](Rig& rig) { check_forward(rig, sizes, in, expected); });
}

TEST_P(Attention, NaNStaysInItsSegment) {
  const AttentionCase sizes{{0, 1, 1, 2, 2, 2, 3}, 1, 1, 3};
  AttentionValues in = random_values(sizes);
  Array k = in.k;
  k[0][0] = k[3][0] = kNaN;
  in.k = {k, dtype()};
  const AttentionReference expected(sizes, in);
  on_every_backend([&](Rig& rig) { check_forward(rig, sizes, in, expected); });
}

TEST_P(Attention, CachedPrefillAndDecodingOnScatteredPages) {
  const Ids segments = repeated_ids({{0, 1}, {1, 60}, {2, 9}, {3, 2}});
  const std::vector<CacheCall> calls = {
      {{2, 4}, {0, 2}, {1, 5}}, {{1, 53}, {3, 1}, {2, 1}}, {{3, 1}, {2, 4}, {1, 1}, {0, 1}}, {{1, 1}}};
  check_cached({segments, 6, 2, 10}, 5, calls);
  check_cached({segments, 2, 2, 33, 4}, 16, calls);
  check_cached({segments, 2, 1, 3, 7}, 1, calls);
}

TEST_P(Attention, CachedWithPagesLongerThanATileOfKeys) {
  check_cached({repeated_ids({{1, 393}}), 1, 1, 3}, 390, {{{1, 389}}, {{1, 1}}, {{1, 3}}});
}

TEST_P(Attention, CachedPromptsThatStartInsideABlockAndPastTheWindow) {
  check_cached({repeated_ids({{1, 230}, {2, 80}}), 2, 1, 5, 70}, 16,
               {{{1, 37}, {2, 9}}, {{1, 120}, {2, 71}}, {{1, 73}}});
}

TEST_P(Attention, CachedInShortChunksAfterALongPast) {
  check_cached({repeated_ids({{1, 470}, {2, 9}}), 6, 2, 5}, 16,
               {{{1, 256}}, {{2, 9}, {1, 23}}, {{1, 70}}, {{1, 5}}, {{1, 116}}});
  check_cached({repeated_ids({{1, 1107}}), 1, 1, 2, 0, 2, 1.5F}, 32, {{{1, 1100}}, {{1, 7}}});
}

TEST_P(Attention, CachedWithMoreHeadsInAGroupThanATileHasRows) {
  check_cached({repeated_ids({{1, 3}}), 49, 1, 2}, 2, {{{1, 2}}, {{1, 1}}});
}

TEST_P(Attention, CachedRefusesWhatThePageTableDoesNotCover) {
  const Input x = random(dtype(), 2, 2);
  on_every_backend([&](Rig& rig) {
    const auto attend = [&](int32_t id, const Ids& positions, const Ids& pages) {
      rig.run(op::CachedAttention{rig.in(x),
                                  rig.in(x),
                                  rig.in(x),
                                  rig.in({id, id}),
                                  rig.in(positions),
                                  rig.in(pages, {1, 2}),
                                  {2},
                                  rig.out(dtype(), Shape{2, 1, 2, 2}),
                                  rig.out(dtype(), Shape{2, 1, 2, 2}),
                                  rig.out(dtype(), x)});
    };
    EXPECT_ERROR(attend(2, {0, 1}, {0, 1}), "sequence 2");
    EXPECT_ERROR(attend(1, {3, 4}, {0, 1}), "5 tokens");
    EXPECT_ERROR(attend(1, {1, 2}, {0, -1}), "3 tokens");
    EXPECT_ERROR(attend(1, {1, 2}, {0, 2}), "3 tokens");
    EXPECT_ERROR(attend(1, {0, 9}, {0, 1}), "not consecutive");
    EXPECT_ERROR(attend(1, {-1, 0}, {0, 1}), "negative");
  });
}

TEST_F(F32Operations, RotaryTable) {
  const Ids positions = {0, 1, 77, 131071};
  const Input frequencies = random(DType::f32, 1, 9, 0.5, 0.5);
  Array table(4, 18);
  for (int64_t row = 0; row < 4; ++row) {
    for (int64_t i = 0; i < 9; ++i) {
      const double angle = static_cast<float>(positions[row] * frequencies[0][i]);  // f32, as in transformers
      table[row][i] = 1.25 * std::cos(angle);
      table[row][9 + i] = 1.25 * std::sin(angle);
    }
  }
  on_every_backend([&](Rig& rig) {
    const op::RotaryTable make{rig.in(positions), rig.in(frequencies, {9}), 1.25F,
                               rig.out(DType::f32, table)};
    rig.run(make);
    rig.expect("table", make.table, table);
  });
}

Array rotated(const Array& x, const Array& table, double sign) {
  const int64_t half = table.columns / 2;
  Array y(x.rows, x.columns);
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t column = 0; column < x.columns; ++column) {
      const double partner = column % (2 * half) < half ? -x[row][column + half] : x[row][column - half];
      const double* angle = table[row] + column % half;
      y[row][column] = x[row][column] * angle[0] + partner * sign * angle[half];
    }
  }
  return y;
}

TEST_P(Operations, RotaryAndItsInverseInPlace) {
  for (const auto& [rows, head_dim] : {std::pair<int64_t, int64_t>{1, 2}, {170, 34}, {3, 64}}) {
    const Input x = random(dtype(), rows, 3 * head_dim);
    const Input table = random(DType::f32, rows, head_dim);
    const Array turned = rotated(x, table, 1);
    const Array turned_back = rotated(x, table, -1);
    on_every_backend([&](Rig& rig) {
      const op::Rotary rotary{rig.in(x), rig.in(table), false, rig.out(dtype(), x)};
      rig.run(rotary);
      rig.expect("y", rotary.y, turned);
      rig.run(op::Rotary{rotary.x, rotary.table, true, rotary.x});
      rig.expect("inverse", rotary.x, turned_back);
    });
  }
}

TEST_P(Operations, InterleavedRotaryTurnsNeighbours) {
  constexpr int64_t kHead = 34;
  const auto interleaved = [](const Array& halves) {
    Array mixed = halves;
    for (int64_t i = 0; i < std::ssize(mixed.values); ++i)
      mixed.values[i] = halves.values[i - i % kHead + i % kHead / 2 + i % 2 * kHead / 2];
    return mixed;
  };
  const Input x = random(dtype(), 5, 3 * kHead);
  const Input table = random(DType::f32, 5, kHead);
  on_every_backend([&](Rig& rig) {
    const op::Rotary rotary{rig.in(Input(interleaved(x), dtype())), rig.in(table), false, rig.out(dtype(), x),
                            true};
    rig.run(rotary);
    rig.expect("y", rotary.y, interleaved(rotated(x, table, 1)));
  });
}

}  // namespace
}  // namespace shoal::test
