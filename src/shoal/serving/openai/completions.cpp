#include "shoal/serving/openai/completions.h"

#include "shoal/base/json.h"
#include "shoal/serving/openai/choices.h"
#include "shoal/serving/openai/scores.h"
#include "shoal/serving/shared_parameters.h"

namespace shoal::serving {
namespace {

struct Prompt {
  std::vector<int32_t> ids;
  std::string text;
  std::vector<int64_t> offsets;  // of each token in the text, in characters
};

int64_t characters_in(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

Prompt prompt_of_text(std::string text, bool adds_special_tokens, const TextCodec& codec) {
  Encoding encoding = codec.tokenizer().encode_with_offsets(text, {adds_special_tokens});
  // In training, a document starts after an EOS.
  if (encoding.ids.empty()) return {{codec.eos_id()}, std::move(text), {0}};
  Prompt prompt{std::move(encoding.ids), std::move(text)};
  size_t bytes = 0;
  int64_t characters = 0;
  for (const ByteRange& range : encoding.offsets) {
    characters += characters_in(std::string_view(prompt.text).substr(bytes, range.begin - bytes));
    bytes = range.begin;
    prompt.offsets.push_back(characters);
  }
  return prompt;
}

Prompt prompt_of_ids(std::vector<int32_t> ids, const Tokenizer& tokenizer) {
  Prompt prompt{std::move(ids)};
  StreamDecoder decoder(tokenizer, /*skip_special=*/false);
  int64_t characters = 0;
  for (const int32_t id : prompt.ids) {
    const std::string piece = decoder.push(id);
    prompt.offsets.push_back(std::exchange(characters, characters + characters_in(piece)));
    prompt.text += piece;
  }
  prompt.text += decoder.finish();
  return prompt;
}

// Text, ids, or a list of either.
std::vector<const Json*> listed_prompts(Parameters& parameters) {
  const Json& given = parameters.require("prompt");
  if (!given.is_array() || given.empty() || given.front().is_number()) return {&given};
  std::vector<const Json*> prompts;
  for (const Json& item : given) prompts.push_back(&item);
  return prompts;
}

class TextWriter : public ChoiceWriter {
 public:
  TextWriter(Tokenizer tokenizer, std::shared_ptr<const Prompt> prompt, bool echoes, bool scores)
      : tokenizer_(std::move(tokenizer)),
        offset_(characters_in(prompt->text)),
        unechoed_(echoes ? std::move(prompt) : nullptr),
        scores_(scores) {}

  void add(const Event& event) override {
    if (unechoed_) echo(*std::exchange(unechoed_, nullptr), event.prompt_scores);
    text_ += event.text;
    finish_ = event.finish;
    if (!scores_ || !event.token) return;
    const TokenId token = event.token->token;
    add_score(token, &*event.token, offset_);
    if (!tokenizer_.is_special(token)) offset_ += characters_in(tokenizer_.token_bytes(token));
  }

  void take(std::string& json) override {
    json += fmt::format(R"("text":{},"logprobs":)", quote_json(std::exchange(text_, {})));
    json +=
        tokens_.empty()
            ? "null"
            : fmt::format(R"({{"tokens":[{}],"token_logprobs":[{}],"top_logprobs":[{}],"text_offset":[{}]}})",
                          tokens_, log_probs_, likeliest_, offsets_);
    json += fmt::format(R"(,"finish_reason":{})", finish_reason(finish_));
    for (std::string* items : {&tokens_, &log_probs_, &likeliest_, &offsets_}) std::string().swap(*items);
  }

  bool has_news() const override { return !text_.empty() || !tokens_.empty() || finish_ != Finish::none; }

  uint64_t bytes() const override {
    return 2 * text_.size() + tokens_.size() + log_probs_.size() + likeliest_.size() + offsets_.size();
  }

 private:
  void echo(const Prompt& prompt, const std::vector<ScoredToken>& scores) {
    text_ = prompt.text;
    for (size_t i = 0; scores_ && i < prompt.ids.size(); ++i) {
      add_score(prompt.ids[i], i == 0 ? nullptr : &scores.at(i - 1), prompt.offsets[i]);
    }
  }

  // Nothing predicts a prompt's first token, so that has no score.
  void add_score(TokenId token, const ScoredToken* score, int64_t offset) {
    const std::string text = token_text(tokenizer_, token);
    Json likeliest;
    if (score != nullptr) {
      for (const auto& [other, log_prob] : score->alternatives)
        likeliest.emplace(token_text(tokenizer_, other), finite_log_prob(log_prob));
      likeliest.emplace(text, finite_log_prob(score->log_prob));
    }
    add_item(tokens_, quote_json(text));
    add_item(log_probs_, score != nullptr ? dump_json(finite_log_prob(score->log_prob)) : "null");
    add_item(likeliest_, dump_json(likeliest));
    add_item(offsets_, std::to_string(offset));
  }

  Tokenizer tokenizer_;
  int64_t offset_;
  std::shared_ptr<const Prompt> unechoed_;
  bool scores_;
  std::string text_;
  std::string tokens_, log_probs_, likeliest_, offsets_;  // the items of four lists
  Finish finish_ = Finish::none;
};

}  // namespace

void read_completion(Parameters& parameters, Job& job) {
  Request request = read_shared_parameters(parameters, job);
  Envelope envelope = read_envelope(parameters, job, "cmpl-", "text_completion");
  request.max_tokens = job.options.completion_tokens;
  read_max_tokens(parameters, "max_tokens", 0, request);
  request.continues_prompt = true;
  const bool echoes = parameters.flag("echo", false);
  const std::optional<int64_t> alternatives = parameters.integer("logprobs", 0, kMostAlternatives);
  request.log_probs = alternatives.has_value();
  request.prompt_log_probs = request.log_probs && echoes;
  request.alternatives = alternatives.value_or(0);
  const bool adds_special_tokens = parameters.flag("add_special_tokens", true);
  parameters.allow_only("best_of", {1, job.answers_per_prompt});
  parameters.allow_only("suffix", {""});
  const std::vector<const Json*> prompts = listed_prompts(parameters);
  parameters.refuse_others();
  if (std::ssize(prompts) * job.answers_per_prompt > job.options.most_choices) {
    parameters.refuse("prompt",
                      fmt::format("and 'n' ask for {} answers; a request may have {}",
                                  prompts.size() * job.answers_per_prompt, job.options.most_choices));
  }

  const TextCodec& codec = job.model->codec;
  std::vector<std::unique_ptr<ChoiceWriter>> choices;
  for (const Json* given : prompts) {
    const auto prompt = std::make_shared<const Prompt>(
        given->is_string()
            ? prompt_of_text(given->get<std::string>(), adds_special_tokens, codec)
            : prompt_of_ids(read_token_ids(parameters, "prompt", *given, job.options.vocabulary),
                            codec.tokenizer()));
    request.prompt = prompt->ids;
    job.add_prompt(request, "prompt");
    if (echoes) job.memory.grow(prompt->text.size() + 16 * prompt->ids.size());
    while (choices.size() < job.requests.size())
      choices.push_back(std::make_unique<TextWriter>(codec.tokenizer(), prompt, echoes, request.log_probs));
  }
  job.writer = make_choices_writer(std::move(envelope), std::move(choices));
}

}  // namespace shoal::serving
