// A tokenizer with one token for each byte, and short ways to run the pipeline.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/data/dataset.h"
#include "support/files.h"

namespace shoal {

inline bool operator==(const Example& a, const Example& b) {
  return a.inputs == b.inputs && a.targets == b.targets && a.positions == b.positions &&
         a.target_bytes == b.target_bytes;
}

}  // namespace shoal

namespace shoal::test {

using Ids = std::vector<int32_t>;

// The tiny tokenizer's special tokens, spelt "<e>" and "<b>". Every other id is a byte.
constexpr int32_t kTinyEos = 256;
constexpr int32_t kTinyBos = 257;

struct TinyTokenizer {
  bool chat_template = false;  // "role:content", the names of any tool calls, "<e>\n"
  bool adds_bos = false;
  bool adds_space = false;
};

DataContext tiny_context(const TinyTokenizer& kind = {});

// No tokenizer; the EOS is 1.
DataContext ids_context();

DataOptions options_for(const Path& data, int64_t seq_len = 256, Packing pack = Packing::automatic);

// JSONL with one `input_ids` row for each document.
std::string ids_rows(const std::vector<Ids>& documents);
// Documents [first, 2], [first + 1, 2], ...
std::string numbered_rows(int count, int32_t first = 10);

std::vector<Example> all_examples(const Dataset& data);
std::vector<DataBatch> take_batches(const Dataset& data, int64_t batch_size, size_t count,
                                    std::string_view position = {});
void expect_same_batches(std::span<const DataBatch> actual, std::span<const DataBatch> expected);
// The first input of each example.
Ids first_inputs(const std::vector<DataBatch>& batches);
// Every target, in order.
Ids scored_tokens(const std::vector<Example>& examples);

std::string spell(const Ids& ids);
// The row's text with its targets in brackets: "question[answer<e>]".
std::string marked(const ShownRow& row);

class WarningLog : public Reporter {
 public:
  void warn(std::string_view message) override { text += std::string(message) + "\n"; }

  std::string text;
};

}  // namespace shoal::test
