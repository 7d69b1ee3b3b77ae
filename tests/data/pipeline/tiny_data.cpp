#include "data/pipeline/tiny_data.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

namespace shoal::test {
namespace {

// GPT-2's spelling: printable bytes stand for themselves, and the rest are moved up to U+0100 onwards.
std::string tiny_vocabulary() {
  std::string entries = R"("<e>":256,"<b>":257)";
  int moved = 0;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    entries += fmt::format(R"(,"\u{:04x}":{})", printable ? byte : 256 + moved++, byte);
  }
  return entries;
}

std::string tiny_tokenizer_json(const TinyTokenizer& kind) {
  constexpr std::string_view kAddsBos = R"({"type":"TemplateProcessing",
    "single":[{"SpecialToken":{"id":"<b>","type_id":0}},{"Sequence":{"id":"A","type_id":0}}],
    "special_tokens":{"<b>":{"id":"<b>","ids":[257],"tokens":["<b>"]}}})";
  return fmt::format(R"({{"added_tokens":[{{"id":256,"content":"<e>","special":true}},
                                          {{"id":257,"content":"<b>","special":true}}],
    "pre_tokenizer":{{"type":"ByteLevel","add_prefix_space":{}}},"post_processor":{},
    "decoder":{{"type":"ByteLevel"}},"model":{{"type":"BPE","vocab":{{{}}},"merges":[]}}}})",
                     kind.adds_space, kind.adds_bos ? kAddsBos : "null", tiny_vocabulary());
}

}  // namespace

DataContext tiny_context(const TinyTokenizer& kind) {
  const TempDir folder;
  folder.write("tokenizer.json", tiny_tokenizer_json(kind));
  folder.write("tokenizer_config.json", R"({"eos_token":"<e>","bos_token":"<b>"})");
  if (kind.chat_template) {
    folder.write("chat_template.jinja",
                 "{% for t in tools or [] %}tool:{{ t.function.name }}\n{% endfor %}"
                 "{% for m in messages %}{{ m.role }}:{{ m.content }}"
                 "{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}"
                 "{% endfor %}<e>\n{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}");
  }
  return {.codec = TextCodec::load(folder.path()), .vocab_size = 258};
}

DataContext ids_context() { return {.vocab_size = 100'000, .eos_id = 1}; }

DataOptions options_for(const Path& data, int64_t seq_len, Packing pack) {
  return {.sources = {{data.string()}}, .seq_len = seq_len, .pack = pack};
}

std::string ids_rows(const std::vector<Ids>& documents) {
  std::string rows;
  for (const Ids& ids : documents) rows += fmt::format("{{\"input_ids\":[{}]}}\n", fmt::join(ids, ","));
  return rows;
}

std::string numbered_rows(int count, int32_t first) {
  std::string rows;
  for (int i = 0; i < count; ++i) rows += ids_rows({{first + i, 2}});
  return rows;
}

std::vector<Example> all_examples(const Dataset& data) {
  std::vector<Example> examples;
  ExampleStream stream = data.examples();
  while (std::optional<Example> example = stream.next()) examples.push_back(std::move(*example));
  return examples;
}

std::vector<DataBatch> take_batches(const Dataset& data, int64_t batch_size, size_t count,
                                    std::string_view position) {
  std::vector<DataBatch> batches;
  TrainingStream stream = data.batches(batch_size, position);
  while (batches.size() < count) {
    std::optional<DataBatch> batch = stream.next();
    if (!batch) break;
    batches.push_back(std::move(*batch));
  }
  return batches;
}

void expect_same_batches(std::span<const DataBatch> actual, std::span<const DataBatch> expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_EQ(actual[i].position, expected[i].position);
    EXPECT_TRUE(actual[i].examples == expected[i].examples) << "batch " << i;
  }
}

Ids first_inputs(const std::vector<DataBatch>& batches) {
  Ids ids;
  for (const DataBatch& batch : batches) {
    for (const Example& example : batch.examples) ids.push_back(example.inputs.front());
  }
  return ids;
}

Ids scored_tokens(const std::vector<Example>& examples) {
  Ids ids;
  for (const Example& example : examples)
    ids.insert(ids.end(), example.targets.begin(), example.targets.end());
  std::erase(ids, kNoTarget);
  return ids;
}

std::string spell(const Ids& ids) {
  std::string text;
  for (const int32_t id : ids) {
    if (id < kTinyEos) {
      text += static_cast<char>(id);
    } else {
      text += id == kTinyEos ? "<e>" : "<b>";
    }
  }
  return text;
}

std::string marked(const ShownRow& row) {
  std::string text;
  bool open = false;
  for (size_t i = 0; i < row.input_ids.size(); ++i) {
    const bool is_target = row.labels[i] != kNoTarget;
    if (is_target != open) text += is_target ? "[" : "]";
    open = is_target;
    text += spell({row.input_ids[i]});
  }
  return open ? text + "]" : text;
}

}  // namespace shoal::test
