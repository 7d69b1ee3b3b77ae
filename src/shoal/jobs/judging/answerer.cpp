#include "shoal/jobs/judging/answerer.h"

#include <numeric>

#include "shoal/base/hash.h"
#include "shoal/infer/scheduler.h"
#include "shoal/loading/data_options.h"
#include "shoal/runtime/leader.h"
#include "shoal/score/answers.h"
#include "shoal/text/reply_parser.h"

namespace shoal {
namespace {

ReplyOptions reply_options_for(const TextCodec& codec, const Example& prompt, const Json& question) {
  if (question["is_chat"] != true) return {};
  ReplyOptions options{.format = codec.reply_format(), .reasoning = codec.reasoning_after(prompt.inputs)};
  if (question.contains("tools")) options.tools = std::make_shared<const Json>(question["tools"]);
  // A model may have been taught its tools, and not be shown them.
  if (!options.tools && !question["target_message"].contains("tool_calls")) options.format.calls = nullptr;
  return options;
}

int64_t room_for_answer(const TextCodec& codec, const Json& question, const ReplyOptions& format,
                        const Answering& how) {
  constexpr int64_t kMarksOfCall = 64;
  const score::Answer target = score::read_target(question).value_or(score::Answer{});
  const int64_t twice = 2 * std::ssize(codec.tokenizer().encode(target.shown(), false)) +
                        kMarksOfCall * std::ssize(target.calls);
  return how.slack && format.reasoning == Reasoning::kNever ? twice + *how.slack
                                                            : std::max(twice, kUsualAnswerTokens);
}

Json assistant_message(const Reply& reply) {
  Json message = {{"role", "assistant"}, {"content", reply.content}};
  for (const ToolCall& call : reply.calls) {
    message["tool_calls"].push_back(
        {{"type", "function"},
         {"function", {{"name", call.name}, {"arguments", json_or_null(call.arguments)}}}});
  }
  return message;
}

}  // namespace

std::optional<std::vector<score::Attempt>> Answerer::answer(std::span<const Example> prompts,
                                                            const Answering& how) const {
  const TextCodec& codec = codec_.value();
  const JobSetup& setup = group_->setup();
  // The job's own recovery must deal with a lost rank, since the weights were on it.
  std::optional<RankLost> loss;
  const auto runner = [&](const RankLost* lost) -> std::unique_ptr<StepRunner> {
    if (lost == nullptr) return runner_on(group_);
    loss.emplace(*lost);
    throw RankLost(*lost);
  };
  Scheduler scheduler({runner}, config_of(setup), std::ssize(setup.adapters), codec.tokenizer(),
                      scheduler_options(setup));

  std::vector<score::Attempt> attempts;
  std::vector<ReplyOptions> formats;
  for (const Example& prompt : prompts) {
    const auto question = std::make_shared<const Json>(parse_json(prompt.question, "a question"));
    const ReplyOptions& format = formats.emplace_back(reply_options_for(codec, prompt, *question));
    Request request{
        .prompt = prompt.inputs,
        .sampling = {.temperature = how.temperature},
        .max_tokens = setup.recipe.max_tokens.value_or(room_for_answer(codec, *question, format, how)),
        .stop_tokens = codec.stop_tokens(),
        .shown_tokens = special_markers(codec.tokenizer(), format),
        .continues_prompt = (*question)["is_chat"] != true};
    for (int64_t i = 0; i < how.generations; ++i) {
      request.sampling.seed = random_bits(how.seed, attempts.size());
      scheduler.add(attempts.size(), request);
      attempts.push_back({question});
    }
  }

  while (!scheduler.is_idle()) {
    if (stop_) return std::nullopt;
    for (const auto& [id, event] : scheduler.step()) {
      if (loss) throw RankLost(*loss);
      if (event.finish == Finish::error) {
        group_->weight_files().check();
        fail("the model could not write an answer: {}", event.error);
      }
      if (event.token) attempts[id].tokens.push_back(event.token->token);
      attempts[id].text += event.text;
    }
  }
  for (size_t i = 0; i < attempts.size(); ++i) {
    const bool is_chat = (*attempts[i].question)["is_chat"] == true;
    attempts[i].message =
        assistant_message(is_chat ? parse_reply(attempts[i].text, formats[i / how.generations])
                                  : Reply{.content = attempts[i].text});
  }
  return attempts;
}

Example with_answer(const Example& prompt, std::span<const int32_t> answer) {
  Example example{prompt.inputs, std::vector(prompt.inputs.size() - 1, kNoTarget)};
  example.inputs.insert(example.inputs.end(), answer.begin(), answer.end());
  example.targets.insert(example.targets.end(), answer.begin(), answer.end());
  example.targets.push_back(kNoTarget);
  example.positions.resize(example.inputs.size());
  std::iota(example.positions.begin(), example.positions.end(), 0);
  return example;
}

}  // namespace shoal
