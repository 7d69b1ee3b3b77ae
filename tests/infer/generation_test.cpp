#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "infer/tiny_model.h"
#include "support/errors.h"
#include "text/small_tokenizers.h"

namespace shoal::test {
namespace {

using Pieces = std::vector<std::string>;

Pieces through_stops(Pieces stops, const Pieces& pieces) {
  StopStrings filter(std::move(stops));
  Pieces out;
  for (const std::string& piece : pieces) out.push_back(filter.push(piece));
  out.push_back(!filter.found().empty() ? "<stop>" : filter.finish());
  return out;
}

TEST(StopStrings, HoldBackOnlyWhatMayBeTheirStart) {
  EXPECT_EQ(through_stops({"END"}, {"okE", "N", "Dx", "y"}), (Pieces{"ok", "", "", "", "<stop>"}));
  EXPECT_EQ(through_stops({"END"}, {"okE", "N", "T"}), (Pieces{"ok", "", "ENT", ""}));
  EXPECT_EQ(through_stops({"END"}, {"okEN"}), (Pieces{"ok", "EN"}));
  EXPECT_EQ(through_stops({"aab"}, {"aa", "a", "b"}), (Pieces{"", "a", "", "<stop>"}));
  EXPECT_EQ(through_stops({"cd", "b"}, {"abcd"}), (Pieces{"a", "<stop>"}));
  EXPECT_EQ(through_stops({"é!"}, {"è", "é", "?"}), (Pieces{"è", "", "é?", ""}));
}

class Answers : public ::testing::Test {
 protected:
  static constexpr int32_t kSpecial = 261;

  static Tokenizer with_special_token() {
    SmallTokenizer small = byte_level_tokenizer();
    small.added = R"({"id": 261, "content": "<|x|>", "special": true})";
    return small.load();
  }
  // A token for each byte.
  static std::vector<int32_t> bytes(std::string_view text) {
    std::vector<int32_t> tokens;
    for (const char byte : text) tokens.push_back(static_cast<unsigned char>(byte));
    return tokens;
  }
  Outcome say(const std::vector<int32_t>& tokens, Request request = {}) {
    request.prompt = {1};
    request.constraint = scripted(tokens);
    request.max_tokens = std::ssize(tokens);
    return run_one(scheduler_, request);
  }

  TinyModel tiny_{"llama", R"("vocab_size": 262, "max_position_embeddings": 32)"};
  Scheduler scheduler_ = tiny_.scheduler({}, with_special_token());
};

TEST_F(Answers, AnEmojiComesWholeOrAsAReplacementCharacter) {
  EXPECT_EQ(say(bytes("a😀")).pieces, (Pieces{"a", "", "", "", "😀"}));
  EXPECT_EQ(say(bytes("a\xf0\x9f")).pieces, (Pieces{"a", "", "\uFFFD"}));
}

TEST_F(Answers, AStopStringIsCutAndWhatWasHeldComesAtTheEnd) {
  const Outcome stopped = say(bytes("okENDx"), {.stop_strings = {"END"}});
  EXPECT_EQ(stopped.text, "ok");
  EXPECT_EQ(stopped.ids.size(), 5);
  EXPECT_EQ(stopped.finish, Finish::stop);
  const Outcome cut_short = say(bytes("okEN"), {.stop_strings = {"END"}});
  EXPECT_EQ(cut_short.text, "okEN");
  EXPECT_EQ(cut_short.finish, Finish::length);
  EXPECT_EQ(say(bytes("okE.x"), {.stop_tokens = {'.'}, .stop_strings = {"END"}}).text, "okE");
}

TEST_F(Answers, StopTokensAndSpecialTokens) {
  const std::vector<int32_t> tokens = {'a', kSpecial, 'b'};
  const Outcome stopped = say(tokens, {.stop_tokens = {kSpecial}, .shown_tokens = {kSpecial}});
  EXPECT_EQ(stopped.text, "a");
  EXPECT_EQ(stopped.ids.back(), kSpecial);
  EXPECT_EQ(stopped.finish, Finish::stop);
  EXPECT_EQ(say(tokens, {.stop_tokens = {kSpecial}, .ignore_eos = true}).text, "ab");
  EXPECT_EQ(say(tokens, {.shown_tokens = {kSpecial}}).text, "a<|x|>b");
}

TEST_F(Answers, TheContextEndsAnAnswerOrRefusesAPrompt) {
  const Outcome last = run_one(scheduler_, {.prompt = random_tokens(1, 31), .max_tokens = INT64_MAX});
  EXPECT_EQ(last.ids.size(), 1);
  EXPECT_EQ(last.finish, Finish::length);
  EXPECT_INPUT_ERROR(scheduler_.add(0, {.prompt = random_tokens(1, 32)}),
                     "32 tokens, which leaves no room for an answer in the context of 32");
  EXPECT_INPUT_ERROR(scheduler_.add(0, {.prompt = random_tokens(1, 33), .max_tokens = 0}), "33 tokens");
  EXPECT_EQ(run_one(scheduler_, {.prompt = random_tokens(1, 32), .max_tokens = 0, .prompt_log_probs = true})
                .prompt_scores.size(),
            31);
}

TEST_F(Answers, SettingsOutOfRangeAreRefused) {
  EXPECT_INPUT_ERROR(scheduler_.add(0, {}), "empty");
  EXPECT_INPUT_ERROR(scheduler_.add(0, {.prompt = {262}}), "token id 262");
  EXPECT_INPUT_ERROR(scheduler_.add(0, {.prompt = {-1}}), "token id -1");
  EXPECT_INPUT_ERROR(scheduler_.add(0, {.prompt = {1}, .adapter = 1}), "no adapter 1");
  EXPECT_INPUT_ERROR(scheduler_.add(0, {.prompt = {1}, .sampling = {.temperature = std::nanf("")}}),
                     "temperature");
  EXPECT_INPUT_ERROR(scheduler_.add(0, {.prompt = {1}, .sampling = {.logit_bias = {{262, 1}}}}), "token 262");
  EXPECT_INPUT_ERROR(scheduler_.add(0, {.prompt = {1}, .stop_strings = {""}}), "stop string");
  EXPECT_INPUT_ERROR(scheduler_.add(0, {.prompt = {1}, .alternatives = 21}), "0 to 20");
  EXPECT_TRUE(scheduler_.is_idle());
}

TEST_F(Answers, AConstraintBindsAndFailsOnlyItsOwnRequest) {
  const Request free{.prompt = {5}, .max_tokens = 4};
  const Outcomes outcomes = run_all(scheduler_, {{.prompt = {5}, .constraint = scripted({9, 8})}, free});
  EXPECT_EQ(outcomes.at(0).ids, (std::vector{9, 8}));
  EXPECT_NE(outcomes.at(0).error.find("no token"), std::string::npos);
  EXPECT_EQ(outcomes.at(1).ids, run_one(scheduler_, free).ids);
}

TEST_F(Answers, BiasAndPenaltiesReachTheLogits) {
  EXPECT_EQ(
      run_one(scheduler_, {.prompt = {5}, .sampling = {.logit_bias = {{'z', 100}}}, .max_tokens = 3}).text,
      "zzz");
  const Sampling never_twice{.presence_penalty = 500, .logit_bias = {{'z', 100}}};
  const std::vector<int32_t> ids = run_one(scheduler_, {.prompt = {'z'}, .sampling = never_twice}).ids;
  EXPECT_EQ(ids.front(), 'z');
  EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), ids.size());
}

TEST(Sampler, RepetitionCountsThePromptAndTheOtherPenaltiesOnlyTheAnswer) {
  Sampler sampler({.repetition_penalty = 1.5,
                   .presence_penalty = 1,
                   .frequency_penalty = 0.25,
                   .logit_bias = {{2, 10}, {3, -4}}},
                  std::vector{1, 2});
  sampler.accept(2);
  sampler.accept(2);
  std::vector<std::tuple<int32_t, float, float>> found;
  for (const auto& [token, penalty, bias] : sampler.next_draw().adjustments)
    found.emplace_back(token, penalty, bias);
  EXPECT_EQ(found, (decltype(found){{1, 1.5F, 0.0F}, {2, 1.5F, 8.5F}, {3, 1.0F, -4.0F}}));
}

}  // namespace
}  // namespace shoal::test
