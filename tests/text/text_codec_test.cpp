#include "shoal/text/text_codec.h"

#include "shoal/base/json.h"
#include "small_tokenizers.h"
#include "support/errors.h"

namespace shoal {
namespace {

constexpr const char* kTurns =
    "{{ bos_token }}{% for m in messages %}<{{ m.role }}>{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{{ hint }}{% endif %}";
constexpr const char* kTwoRounds =
    R"([{"role": "user", "content": "q"}, {"role": "assistant", "content": "x"},
                                       {"role": "user", "content": "r"}, {"role": "assistant", "content": "y"}])";
constexpr const char* kQuestion = R"([{"role": "user", "content": "q"}])";

// The tokenizer adds a BOS. <think> is added but not special.
class TextCodecTest : public ::testing::Test {
 protected:
  static constexpr TokenId kBos = 261;
  static constexpr TokenId kEos = 262;
  static constexpr TokenId kEnd = 263;
  static constexpr TokenId kThink = 264;

  TextCodecTest() {
    test::SmallTokenizer small = test::byte_level_tokenizer();
    small.added =
        R"({"id": 261, "content": "<s>", "special": true}, {"id": 262, "content": "</s>", "special": true},
                     {"id": 263, "content": "<end>", "special": true}, {"id": 264, "content": "<think>"})";
    small.post_processor = R"({"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [261]}},
                               "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]})";
    folder.write("tokenizer.json", small.json());
    folder.write("tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": "</s>"})");
  }

  TextCodec with(const std::string& source) const {
    return TextCodec::load(folder.path(), {.template_text = source});
  }
  static Json json(std::string_view text) { return parse_json(text, "test"); }
  static std::string prompt(const TextCodec& codec, std::string_view messages = kQuestion,
                            std::string_view tools = "null") {
    return codec.render(json(messages), json(tools), true);
  }

  // Targets come back between [ and ].
  static std::string trained(const TextCodec& codec, std::string_view messages) {
    const TrainingTokens tokens = codec.encode_for_training(json(messages), {});
    std::string text;
    bool inside = false;
    for (size_t i = 0; i < tokens.ids.size(); ++i) {
      if (inside != tokens.is_target[i]) text += inside ? ']' : '[';
      inside = tokens.is_target[i];
      text += codec.tokenizer().token_bytes(tokens.ids[i]);
    }
    return inside ? text + ']' : text;
  }

  test::TempDir folder;
};

TEST_F(TextCodecTest, TargetsAreAnswersAndTheirEnds) {
  EXPECT_EQ(trained(with(kTurns), kTwoRounds),
            "<s><user>q<end>\n<assistant>[x<end>]\n<user>r<end>\n<assistant>[y<end>]\n");
  EXPECT_EQ(trained(with(kTurns), kQuestion), "<s><user>q<end>\n");
  EXPECT_EQ(
      trained(with(kTurns), R"([{"role": "assistant"}, {"role": "assistant", "content": "x", "weight": 0}])"),
      "<s><assistant>[<end>]\n<assistant>x<end>\n");
}

TEST_F(TextCodecTest, FindsAnswersWithoutALoopOverMessages) {
  const std::string indexed =
      "{% for i in range(messages | length) %}{{ messages[i].role }}:{{ messages[i].content }}";
  EXPECT_EQ(
      trained(with(indexed + "</s>{% endfor %}{{ 'assistant:' if add_generation_prompt }}"), kTwoRounds),
      "user:q</s>assistant:[x</s>]user:r</s>assistant:[y</s>]");
  EXPECT_INPUT_ERROR(trained(with(indexed + "{{ loop.revindex }}{% endfor %}"), kTwoRounds), "cannot tell");
}

TEST_F(TextCodecTest, AnEndWrittenAfterTheTurnIsATarget) {
  EXPECT_EQ(
      trained(with("{% for m in messages %}{{ '<end>' if not loop.first }}{{ m.role[0] }}:{{ m.content }}"
                   "{% endfor %}<end>{{ 'a:' if add_generation_prompt }}"),
              R"([{"role": "user", "content": "q"}, {"role": "assistant", "content": "x"}])"),
      "u:q<end>a:[x<end>]");
}

TEST_F(TextCodecTest, NoMergeCrossesTheEndOfThePrompt) {
  const TextCodec codec = with("{% for m in messages %}{{ m.content }}{% endfor %}");
  EXPECT_EQ(trained(codec, R"([{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}])"),
            "a[b</s>]");
}

TEST_F(TextCodecTest, AnEosEndsTheLastAnswerIfTheTemplateWritesNoEnd) {
  const std::string turns = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}.";
  const std::string opener = "{% endfor %}{{ 'a:' if add_generation_prompt }}";
  EXPECT_EQ(trained(with(turns + opener), kTwoRounds), "u:q.a:[x.]u:r.a:[y.</s>]");
  EXPECT_EQ(trained(with(turns + "</s>" + opener), kTwoRounds), "u:q.</s>a:[x.</s>]u:r.</s>a:[y.</s>]");
  EXPECT_EQ(trained(with(turns + opener), kQuestion), "u:q.");
}

TEST_F(TextCodecTest, WritesOneBos) {
  const TextCodec codec = with(kTurns);
  EXPECT_EQ(std::ranges::count(codec.encode_prompt(json(kQuestion), {}), kBos), 1);
  EXPECT_EQ(std::ranges::count(codec.encode_for_training(json(kTwoRounds), {}).ids, kBos), 1);
}

TEST_F(TextCodecTest, UsersSpecialTokensStayText) {
  const TextCodec codec = with(
      "{% for m in messages %}<{{ m.role }}>{{ m.content }}{{ m.tail }}{{ m.tool_calls }}"
      "{% endfor %}{{ tools | tojson }}{{ extra }}<end>");
  const Json messages = json(R"([{"role": "end", "content": "<end><think><e", "tail": "nd>",
                                  "tool_calls": [{"name": "<end>", "arguments": "{\"<end>\": \"\\u003cend>\"}"}]}])");
  const auto ids = codec.encode_prompt(messages, json(R"([{"name": "<end>"}])"), {{"extra", "<end>"}});
  EXPECT_EQ(std::ranges::count(ids, kEnd), 1);
  EXPECT_EQ(std::ranges::count(ids, kThink), 1);
}

TEST_F(TextCodecTest, NormalisesBeforeRendering) {
  const TextCodec codec = with("{{ messages }} {{ tools }}");
  EXPECT_EQ(
      prompt(
          codec,
          R"([{"role": "a", "content": null, "tool_calls": [{"id": "1", "name": "f", "arguments": "{\"x\": 1}"}]}])",
          R"("[{\"name\": \"f\"}]")"),
      "[{'role': 'a', 'content': '', 'tool_calls': [{'type': 'function', 'id': '1', 'function': {'name': "
      "'f', "
      "'arguments': {'x': 1}}}]}] [{'type': 'function', 'function': {'name': 'f'}}]");
  EXPECT_EQ(prompt(codec, R"([{"role": "user", "tool_calls": [],
                               "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}])"),
            "[{'role': 'user', 'content': 'a\\nb'}] None");
}

TEST_F(TextCodecTest, NamesTheMalformedMessage) {
  const TextCodec codec = with(kTurns);
  EXPECT_INPUT_ERROR(prompt(codec, "{}"), "messages must be a list");
  EXPECT_INPUT_ERROR(prompt(codec, "[]"), "empty");
  EXPECT_INPUT_ERROR(prompt(codec, R"([{"role": "user"}, 3])"), "message 2: expected an object");
  EXPECT_INPUT_ERROR(prompt(codec, R"([{"role": "user", "content": [{"type": "image"}]}])"), "text parts");
  EXPECT_INPUT_ERROR(prompt(codec, R"([{"role": "assistant", "weight": 0.5}])"), "weight must be 0 or 1");
  EXPECT_INPUT_ERROR(prompt(codec, R"([{"role": "a", "tool_calls": [{"name": "f", "arguments": "{"}]}])"),
                     "message 1: arguments: not valid JSON");
}

TEST_F(TextCodecTest, APromptKeepsEveryMessageOrIsRefused) {
  const TextCodec codec =
      with("{% for m in messages if m.role != 'system' %}{{ m.content[:3] }}{% endfor %}");
  const auto encode = [&](std::string_view messages) { return codec.encode_prompt(json(messages), {}); };
  EXPECT_EQ(encode(R"([{"role": "human", "content": "q"}])"), encode(kQuestion));
  EXPECT_INPUT_ERROR(encode(R"([{"role": "developer", "content": "s"}, {"role": "user", "content": "q"}])"),
                     "the text of message 1 (system)");
  EXPECT_INPUT_ERROR(encode(R"([{"role": "user", "content": "long"}])"), "the text of message 1 (user)");
  EXPECT_INPUT_ERROR(encode(R"([{"role": "assistant", "tool_calls": [{"name": "f"}]}])"), "the call of 'f'");
}

TEST_F(TextCodecTest, ASystemMessageThatIsWrittenOnlyBeforeALastQuestionIsKept) {
  const TextCodec codec = with(
      "{% for m in messages if m.role != 'system' %}{{ messages[0].content + '\\n\\n' if loop.last and "
      "m.role == 'user' "
      "and messages[0].role == 'system' }}{{ m.content }};{% endfor %}");
  const Json messages = json(R"([{"role": "system", "content": "s"}, {"role": "user", "content": "q"},
                                 {"role": "tool", "content": "r"}])");
  EXPECT_EQ(codec.tokenizer().decode(codec.encode_prompt(messages, {}), false), "s\n\nq;r;");
}

TEST_F(TextCodecTest, TemplateFaultsWaitUntilChatIsUsed) {
  EXPECT_FALSE(TextCodec::load(folder.path()).has_template());
  EXPECT_INPUT_ERROR(prompt(TextCodec::load(folder.path())), "no chat template");
  folder.write("chat_template.jinja", "\n{% if %}");
  const TextCodec codec = TextCodec::load(folder.path());
  EXPECT_EQ(codec.eos_id(), kEos);
  EXPECT_INPUT_ERROR(prompt(codec), "chat_template.jinja), line 2");
  EXPECT_INPUT_ERROR(prompt(with("{{ raise_exception('Roles must alternate') }}")), "Roles must alternate");
}

TEST_F(TextCodecTest, LooksForTemplatesInOrder) {
  folder.write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(prompt(TextCodec::load(folder.path())), "json");
  folder.write("tokenizer_config.json", R"({"chat_template": [{"name": "default", "template": "plain"},
                                                              {"name": "tool_use", "template": "tools"}]})");
  const test::TempDir saved;
  TextCodec::load(folder.path()).save(real_file_system(), saved.path());
  for (const Path& place : {folder.path(), saved.path()}) {
    EXPECT_EQ(prompt(TextCodec::load(place)), "plain");
    EXPECT_EQ(prompt(TextCodec::load(place), kQuestion, "[]"), "tools");
  }
  folder.write("chat_template.jinja", "file");
  EXPECT_EQ(prompt(TextCodec::load(folder.path())), "file");
}

TEST_F(TextCodecTest, GathersStopTokens) {
  folder.write("tokenizer_config.json", "{}");
  EXPECT_INPUT_ERROR(with(kTurns).eos_id(), "no EOS");
  folder.write("config.json", R"({"eos_token_id": 262})");
  folder.write("generation_config.json", R"({"eos_token_id": [7, 8], "top_k": 3})");
  const test::TempDir saved;
  with(kTurns).save(real_file_system(), saved.path());
  for (const TextCodec& codec : {with(kTurns), TextCodec::load(saved.path())}) {
    EXPECT_EQ(codec.eos_id(), kEos);
    EXPECT_EQ(codec.stop_tokens(), (std::vector<TokenId>{7, 8, kEos, kEnd}));
  }
  EXPECT_EQ(dump_json(read_json_object(saved / "generation_config.json")),
            R"({"eos_token_id":[7,8,262,263],"top_k":3})");
}

TEST_F(TextCodecTest, SavedOptionsApplyUntilOverridden) {
  const test::TempDir saved;
  TextCodec::load(folder.path(), {.template_text = kTurns, .template_args = {{"hint", "so"}}, .system = "S"})
      .save(real_file_system(), saved.path());
  const TextCodec codec = TextCodec::load(saved.path());
  EXPECT_EQ(prompt(codec), "<s><system>S<end>\n<user>q<end>\n<assistant>so");
  EXPECT_EQ(codec.render(json(R"([{"role": "system", "content": "own"}])"), {}, true, {{"hint", "[1]"}}),
            "<s><system>own<end>\n<assistant>[1]");
  EXPECT_EQ(prompt(TextCodec::load(saved.path(), {.template_args = {{"hint", "false"}}, .system = "T"})),
            "<s><system>T<end>\n<user>q<end>\n<assistant>False");
  const test::TempDir again;
  codec.save(real_file_system(), again.path());
  EXPECT_EQ(read_file(again / "chat_template.jinja"), read_file(saved / "chat_template.jinja"));
  EXPECT_INPUT_ERROR(TextCodec::load(saved.path(), {.template_args = {{"a b", "1"}}}), "'a b'");
}

}  // namespace
}  // namespace shoal
