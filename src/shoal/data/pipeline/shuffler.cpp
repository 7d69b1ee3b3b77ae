#include "shoal/data/pipeline/shuffler.h"

#include "shoal/base/error.h"
#include "shoal/base/hash.h"
#include "shoal/data/pipeline/compact_example.h"
#include "shoal/data/pipeline/permutation.h"

namespace shoal {
namespace {

// Without shuffling, a block only decides how many examples a resume reads again and compares.
constexpr size_t kUnshuffledBlock = 64;

}  // namespace

Shuffler::Shuffler(const SourcePass& pass, SourcePosition from)
    : pass_(pass),
      block_size_(pass.options().shuffle ? pass.options().shuffle_buffer : kUnshuffledBlock),
      cutter_(pass),
      position_(std::move(from)) {}

std::optional<Example> Shuffler::next() {
  if (blocks_.empty()) resume();
  while (!exhausted_) {
    Block& block = blocks_.front();
    while (!block.complete) read_one();
    if (block.position.taken < block.examples.size()) {
      const std::string bytes = std::move(block.examples[block.position.taken++]);
      block.position.drawn = position_.drawn + 1;
      position_ = block.position;
      --held_;
      read_ahead();
      return expand_example(bytes);
    }
    const bool ends_epoch = block.ends_epoch;
    exhausted_ = ends_epoch && cutter_.pieces().overflowed();
    if (exhausted_) break;
    if (blocks_.size() == 1) open_next_block();
    blocks_.pop_front();
    if (ends_epoch) break;
  }
  return std::nullopt;
}

void Shuffler::resume() {
  cutter_.start(position_.epoch, position_.start);
  Block& block = blocks_.emplace_back(Block{position_});
  block.position.digest = 0;
  while (!block.complete) read_one();
  // Training waited for this block. From now on it has the cores, and one thread keeps ahead of it.
  cutter_.pieces().set_threads(1);

  const uint64_t taken = position_.taken;
  if (taken > block.examples.size() || (taken > 0 && block.position.digest != position_.digest)) {
    fail_input(
        "{} does not give the rows that this run stopped at; resume with the same data, from its start",
        pass_.source().name);
  }
  for (uint64_t i = 0; i < taken; ++i) std::string().swap(block.examples[i]);
  held_ -= taken;
}

// Into the last block, which is incomplete.
void Shuffler::read_one() {
  Block& block = blocks_.back();
  SourcePosition& position = block.position;
  if (const std::optional<Example> example = cutter_.next()) {
    block.examples.push_back(compact_example(*example));
    position.digest = checksum(block.examples.back(), position.digest);
    ++held_;
  } else {
    if (position.block == 0 && block.examples.empty()) cutter_.fail_empty();
    block.ends_epoch = true;
    first_epoch_ = counts();
  }
  block.complete = block.ends_epoch || block.examples.size() == block_size_;
  if (block.complete && pass_.options().shuffle) {
    const uint64_t epoch_seed = random_bits(pass_.seed(SourcePass::Seed::row_order), position.epoch);
    permute(block.examples, random_bits(epoch_seed, position.block));
  }
}

void Shuffler::open_next_block() {
  const Block& last = blocks_.back();
  SourcePosition next;
  if (last.ends_epoch) {
    next.epoch = last.position.epoch + 1;
    cutter_.start(next.epoch, {});
  } else {
    next = {last.position.epoch, last.position.block + 1, cutter_.mark()};
  }
  blocks_.push_back({next});
}

void Shuffler::read_ahead() {
  // Two for each one taken refills a buffer that a resume left part empty.
  constexpr int kPerExample = 2;
  // The current one, an epoch's short last one, and the next epoch's first.
  constexpr size_t kMostBlocks = 3;
  for (int i = 0; i < kPerExample && held_ < block_size_; ++i) {
    if (blocks_.back().complete) {
      const bool is_final = blocks_.back().ends_epoch && cutter_.pieces().overflowed();
      if (is_final || blocks_.size() == kMostBlocks) return;
      open_next_block();
    }
    read_one();
  }
}

}  // namespace shoal
