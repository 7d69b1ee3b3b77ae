#include "shoal/api/generator.h"

#include "shoal/base/json.h"
#include "shoal/base/stopwatch.h"
#include "shoal/jobs/serving_job.h"
#include "shoal/recipe/setting_needs.h"
#include "shoal/text/tokenizer.h"

namespace shoal {
namespace {

Recipe for_one_answer(Recipe recipe) {
  refuse_conflicts(recipe, {"run"});
  recipe.max_batch = 1;
  return recipe;
}

}  // namespace

struct Generator::State {
  State(const ServingJob& job, const Recipe& recipe)
      : codec(job.codec()),
        text_source{.text_folder = job.source().text_folder},
        settings(generation_defaults(recipe, job.source())),
        scheduler(job.start()) {}

  TextCodec codec;
  ModelSource text_source;
  GenerationDefaults settings;
  Scheduler scheduler;
};

Generator::Generator(const Recipe& recipe, Reporter& reporter, const std::shared_ptr<Deployment>& deployment)
    : state_(std::make_unique<State>(ServingJob(for_one_answer(recipe), reporter, deployment), recipe)) {}

Generator::~Generator() = default;

bool Generator::has_chat_template() const { return state_->codec.has_template(); }

void Generator::set_sampling(const Recipe& recipe) {
  state_->settings = generation_defaults(recipe, state_->text_source);
}

Answer Generator::complete(std::string_view text, const OnText& on_text) {
  std::vector<int32_t> prompt = state_->codec.tokenizer().encode(text, true);
  // In training, a document starts after an EOS.
  if (prompt.empty()) prompt = {state_->codec.eos_id()};
  return generate(std::move(prompt), true, on_text);
}

Answer Generator::reply(const std::vector<ChatMessage>& conversation, const OnText& on_text) {
  Json messages = Json::array();
  for (const auto& [role, content] : conversation) messages.push_back({{"role", role}, {"content", content}});
  return generate(state_->codec.encode_prompt(messages, nullptr), false, on_text);
}

Answer Generator::generate(std::vector<int32_t> prompt, bool continues_text, const OnText& on_text) {
  if (prompt.empty()) fail_input("the chat template gave an empty prompt");
  Answer answer{.prompt_tokens = std::ssize(prompt)};
  Scheduler& scheduler = state_->scheduler;
  scheduler.cancel(0);  // an answer that `on_text` broke off by throwing
  scheduler.add(0, {.prompt = std::move(prompt),
                    .sampling = state_->settings.sampling,
                    .max_tokens = state_->settings.max_tokens,
                    .stop_tokens = state_->codec.stop_tokens(),
                    .continues_prompt = continues_text});
  const Stopwatch watch;
  while (!scheduler.is_idle()) {
    for (const Update& update : scheduler.step()) {
      const Event& event = update.event;
      if (event.finish == Finish::error) fail("{}", event.error);
      if (answer.token_ids.empty()) answer.prefill_seconds = watch.seconds();
      if (event.token) answer.token_ids.push_back(event.token->token);
      answer.finish_reason = event.finish == Finish::stop ? "stop" : "length";
      answer.text += event.text;
      if (on_text && !event.text.empty()) on_text(event.text);
    }
  }
  answer.decode_seconds = watch.seconds() - answer.prefill_seconds;
  return answer;
}

}  // namespace shoal
