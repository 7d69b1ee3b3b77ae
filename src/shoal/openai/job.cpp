#include "shoal/openai/job.h"

#include <charconv>
#include <random>

#include "shoal/base/hash.h"
#include "shoal/base/json.h"
#include "shoal/text/tokenizer.h"

namespace shoal::openai {
namespace {

constexpr int64_t kMostAnswers = 128;
constexpr size_t kMostStops = 64;
constexpr size_t kMostStopBytes = 1024;

uint64_t read_seed(Parameters& parameters, const Served& served) {
  const Json* seed = parameters.find("seed");
  if (seed == nullptr) return served.options.has_seed ? served.defaults.sampling.seed : random_word();
  if (!seed->is_number_integer()) parameters.refuse_value("seed", "a whole number", *seed);
  return seed->get<uint64_t>();
}

std::vector<LogitBias> read_logit_bias(Parameters& parameters, int64_t vocabulary) {
  Parameters biases = parameters.object("logit_bias");
  std::vector<LogitBias> result;
  for (const std::string& key : biases.names()) {
    int32_t token = -1;
    std::from_chars(key.data(), key.data() + key.size(), token);
    if (token < 0 || token >= vocabulary || std::to_string(token) != key) {
      parameters.refuse_value("logit_bias", fmt::format("keyed by token ids below {}", vocabulary), key);
    }
    result.push_back({token, static_cast<float>(biases.number(key, -100, 100).value_or(0))});
  }
  return result;
}

Sampling read_sampling(Parameters& parameters, const Served& served) {
  Sampling sampling = served.defaults.sampling;
  const auto read = [&](const std::string& name, double least, double most, float& value) {
    const std::optional<double> given = parameters.number(name, least, most);
    value = static_cast<float>(given.value_or(value));
    return given.has_value();
  };
  const std::optional<int64_t> top_k = parameters.integer("top_k", -1, INT32_MAX);
  sampling.top_k = std::max<int64_t>(top_k.value_or(sampling.top_k), 0);
  const bool has_top_p = read("top_p", 0, 1, sampling.top_p);
  const bool has_min_p = read("min_p", 0, 1, sampling.min_p);
  // Asking for a filter is asking to sample.
  if ((top_k || has_top_p || has_min_p) && sampling.temperature == 0) sampling.temperature = 1;
  read("temperature", 0, 2, sampling.temperature);
  if (sampling.top_p == 0) {  // which leaves only the likeliest token
    sampling.top_p = 1;
    sampling.temperature = 0;
  }
  read("repetition_penalty", 0.01, 100, sampling.repetition_penalty);
  read("presence_penalty", -2, 2, sampling.presence_penalty);
  read("frequency_penalty", -2, 2, sampling.frequency_penalty);
  // As in transformers, a request's own length replaces the model's.
  if (parameters.has("max_tokens") || parameters.has("max_completion_tokens")) sampling.max_length = 0;
  sampling.logit_bias = read_logit_bias(parameters, served.options.vocabulary);
  sampling.seed = read_seed(parameters, served);
  return sampling;
}

std::vector<std::string> read_stop_strings(Parameters& parameters) {
  const Json* stop = parameters.find("stop");
  if (stop == nullptr) return {};
  std::vector<std::string> strings;
  for (const Json& item : *stop) {  // a string is its own only item
    if (stop->is_object() || !item.is_string())
      parameters.refuse_value("stop", "a string or a list of strings", *stop);
    strings.push_back(item.get<std::string>());
    if (strings.size() > kMostStops || strings.back().empty() || strings.back().size() > kMostStopBytes) {
      parameters.refuse("stop",
                        fmt::format("takes up to {} strings of 1 to {} bytes", kMostStops, kMostStopBytes));
    }
  }
  return strings;
}

}  // namespace

Request read_shared_parameters(Parameters& parameters, const Served& served, Job& job) {
  job.model = served.name;
  job.answers_per_prompt =
      parameters.integer("n", 1, std::min(kMostAnswers, served.options.most_choices)).value_or(1);
  job.streams = parameters.flag("stream", false);
  Parameters stream_options = parameters.object("stream_options");
  job.streams_usage = stream_options.flag("include_usage", false);
  stream_options.allow_only("include_obfuscation", {false});
  stream_options.refuse_others();
  // These describe the caller, and ask for nothing.
  for (const char* name : {"user", "metadata", "safety_identifier", "prompt_cache_key"})
    parameters.find(name);
  Request request{.adapter = served.adapter,
                  .sampling = read_sampling(parameters, served),
                  .stop_strings = read_stop_strings(parameters)};
  if (!parameters.flag("ignore_eos", false)) request.stop_tokens = served.codec.stop_tokens();
  // A special token adds no text, so a stop string that spells one would never be found there.
  const Tokenizer& tokenizer = served.codec.tokenizer();
  for (const std::string& stop : request.stop_strings) {
    const std::optional<TokenId> token = tokenizer.token_id(stop);
    if (token && tokenizer.is_special(*token)) request.stop_tokens.push_back(*token);
  }
  return request;
}

void check_prompt(const Request& request, const Served& served, const std::string& name) {
  const int64_t size = std::ssize(request.prompt);
  if (size == 0) throw ParameterError(name, fmt::format("'{}' has no tokens", name));
  if (size + std::min<int64_t>(request.max_tokens, 1) <= served.context) return;
  throw ParameterError(name,
                       fmt::format("the prompt has {} tokens, which leaves no room for an answer in the "
                                   "maximum context length of {}",
                                   size, served.context),
                       "context_length_exceeded");
}

Request nth_answer(Request request, int64_t index) {
  if (index > 0) request.sampling.seed = random_bits(request.sampling.seed, index);
  return request;
}

std::vector<int32_t> read_token_ids(const Parameters& parameters, const std::string& name, const Json& list,
                                    int64_t vocabulary) {
  const std::string wanted = fmt::format("made of token ids from 0 to {}", vocabulary - 1);
  if (!list.is_array()) parameters.refuse_value(name, "a list " + wanted, list);
  std::vector<int32_t> ids;
  ids.reserve(list.size());
  for (const Json& id : list) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= vocabulary)
      parameters.refuse_value(name, wanted, id);
    ids.push_back(id.get<int32_t>());
  }
  return ids;
}

Json finish_reason(Finish finish) {
  if (finish == Finish::none) return nullptr;
  return finish == Finish::length ? "length" : "stop";
}

uint64_t random_word() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace shoal::openai
