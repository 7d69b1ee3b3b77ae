#include "shoal/api/generator.h"

#include <random>

#include "shoal/api/loaded_model.h"
#include "shoal/base/json.h"
#include "shoal/base/stopwatch.h"
#include "shoal/infer/sequence.h"
#include "shoal/text/tokenizer.h"

namespace shoal {
namespace {

const TextCodec& codec_of(const LoadedModel& loaded) {
  if (!loaded.description.codec) {
    fail_input("{} has no tokenizer.json or vocab.json; name a tokenizer with --tokenizer",
               loaded.source.text_folder.string());
  }
  return *loaded.description.codec;
}

GenerationDefaults with_recipe(GenerationDefaults defaults, const Recipe& recipe) {
  Sampling& sampling = defaults.sampling;
  // Asking for a filter is asking to sample.
  if ((recipe.top_k || recipe.top_p) && sampling.temperature == 0) sampling.temperature = 1;
  sampling.temperature = static_cast<float>(recipe.temperature.value_or(sampling.temperature));
  sampling.top_k = recipe.top_k.value_or(sampling.top_k);
  sampling.top_p = static_cast<float>(recipe.top_p.value_or(sampling.top_p));
  sampling.seed = recipe.seed ? *recipe.seed : std::random_device()();
  defaults.max_tokens = recipe.max_tokens.value_or(defaults.max_tokens);
  return defaults;
}

}  // namespace

struct Generator::State {
  State(const Recipe& recipe, Reporter& reporter)
      : loaded(recipe, reporter),
        codec(codec_of(loaded)),
        settings(with_recipe(read_generation_defaults(loaded.source.text_folder), recipe)),
        decoder(*loaded.backend, loaded.model, loaded.precision, loaded.model.config().context),
        sequence(decoder) {}

  LoadedModel loaded;
  const TextCodec& codec;
  GenerationDefaults settings;
  Decoder decoder;
  Sequence sequence;
};

Generator::Generator(const Recipe& recipe, Reporter& reporter)
    : state_(std::make_unique<State>(recipe, reporter)) {}

Generator::~Generator() = default;

bool Generator::has_chat_template() const { return state_->codec.has_template(); }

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

Answer Generator::generate(std::vector<int32_t> history, bool continues_text, const OnText& on_text) {
  const ModelConfig& config = state_->loaded.model.config();
  Answer answer{.finish_reason = "length", .prompt_tokens = std::ssize(history)};
  if (history.empty()) fail_input("the chat template gave an empty prompt");
  if (answer.prompt_tokens >= config.context) {
    fail_input("the prompt has {} tokens, which leaves no room for an answer in the model's context of {}",
               history.size(), config.context);
  }
  if (const int32_t largest = *std::max_element(history.begin(), history.end());
      largest >= config.vocabulary) {
    fail_input("the tokenizer gave id {}, but the model has only {} tokens", largest, config.vocabulary);
  }

  StreamDecoder text(state_->codec.tokenizer(), true, continues_text ? history : std::span<const int32_t>());
  const auto emit = [&](const std::string& piece) {
    answer.text += piece;
    if (on_text && !piece.empty()) on_text(piece);
  };
  const std::vector<int32_t>& stops = state_->codec.stop_tokens();
  const int64_t room = std::min(state_->settings.max_tokens, config.context - answer.prompt_tokens);
  const Stopwatch watch;
  while (std::ssize(answer.token_ids) < room) {
    const int32_t token = state_->sequence.next(history, state_->settings.sampling).token;
    if (answer.token_ids.empty()) answer.prefill_seconds = watch.seconds();
    answer.token_ids.push_back(token);
    history.push_back(token);
    if (std::find(stops.begin(), stops.end(), token) != stops.end()) {
      answer.finish_reason = "stop";
      break;
    }
    emit(text.push(token));
  }
  emit(text.finish());
  answer.decode_seconds = watch.seconds() - answer.prefill_seconds;
  return answer;
}

}  // namespace shoal
