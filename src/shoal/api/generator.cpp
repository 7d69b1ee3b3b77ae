#include "shoal/api/generator.h"

#include "shoal/base/json.h"
#include "shoal/base/stopwatch.h"
#include "shoal/jobs/serving_job.h"
#include "shoal/recipe/setting_needs.h"
#include "shoal/text/reply_parser.h"
#include "shoal/text/tokenizer.h"

namespace shoal {
namespace {

Recipe for_one_answer(Recipe recipe) {
  refuse_conflicts(recipe, {"run"});
  recipe.max_batch = 1;
  return recipe;
}

// Where special tokens mark reasoning or headers, their words alone would run into the answer. The reasoning
// is then shown between <think> and </think>, as other models write it.
class ShownReply {
 public:
  ShownReply(const TextCodec& codec, const std::vector<int32_t>& prompt, bool is_raw) {
    if (is_raw) return;
    ReplyOptions options{.format = codec.reply_format()};
    options.format.calls = nullptr;
    options.reasoning =
        find_reasoning(codec.tokenizer(), codec.tokenizer().decode(prompt, false), *options.format.thought);
    markers = special_markers(codec.tokenizer(), options);
    if (!markers.empty()) parser_.emplace(options);
  }

  std::string text_of(const Event& event) {
    if (!parser_) return event.text;
    Reply piece = parser_->push(event.text);
    const bool ends = event.finish != Finish::none;
    if (ends) piece += parser_->finish();
    std::string text = !piece.reasoning.empty() && !std::exchange(is_thinking_, true) ? "<think>\n" : "";
    text += piece.reasoning;
    if ((ends || !piece.content.empty()) && std::exchange(is_thinking_, false)) text += "\n</think>\n\n";
    return text + piece.content;
  }

  std::vector<int32_t> markers;

 private:
  std::optional<ReplyParser> parser_;
  bool is_thinking_ = false;
};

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

Answer Generator::complete(std::string_view text, const OnText& on_text, const IsCancelled& is_cancelled) {
  std::vector<int32_t> prompt = state_->codec.tokenizer().encode(text, true);
  // In training, a document starts after an EOS.
  if (prompt.empty()) prompt = {state_->codec.eos_id()};
  return generate(std::move(prompt), true, on_text, is_cancelled);
}

Answer Generator::reply(const std::vector<ChatMessage>& conversation, const OnText& on_text,
                        const IsCancelled& is_cancelled) {
  Json messages = Json::array();
  for (const auto& [role, content] : conversation) messages.push_back({{"role", role}, {"content", content}});
  return generate(state_->codec.encode_prompt(messages, nullptr), false, on_text, is_cancelled);
}

Answer Generator::generate(std::vector<int32_t> prompt, bool continues_text, const OnText& on_text,
                           const IsCancelled& is_cancelled) {
  if (prompt.empty()) fail_input("the chat template gave an empty prompt");
  Answer answer{.prompt_tokens = std::ssize(prompt)};
  Scheduler& scheduler = state_->scheduler;
  ShownReply shown(state_->codec, prompt, continues_text);
  scheduler.cancel(0);  // an answer that `on_text` broke off by throwing
  scheduler.add(0, {.prompt = std::move(prompt),
                    .sampling = state_->settings.sampling,
                    .max_tokens = state_->settings.max_tokens,
                    .stop_tokens = state_->codec.stop_tokens(),
                    .shown_tokens = shown.markers,
                    .continues_prompt = continues_text});
  const Stopwatch watch;
  while (!scheduler.is_idle()) {
    const std::optional<Update> last = is_cancelled && is_cancelled() ? scheduler.cancel(0) : std::nullopt;
    for (const Update& update : last ? std::vector{*last} : scheduler.step()) {
      const Event& event = update.event;
      if (event.finish == Finish::error) fail("{}", event.error);
      if (answer.token_ids.empty()) answer.prefill_seconds = watch.seconds();
      if (event.token) answer.token_ids.push_back(event.token->token);
      answer.finish_reason = last ? "cancelled" : event.finish == Finish::stop ? "stop" : "length";
      const std::string text = shown.text_of(event);
      answer.text += text;
      if (on_text && !text.empty()) on_text(text);
    }
  }
  answer.decode_seconds = watch.seconds() - answer.prefill_seconds;
  return answer;
}

}  // namespace shoal
