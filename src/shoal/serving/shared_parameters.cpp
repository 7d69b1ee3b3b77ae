#include "shoal/serving/shared_parameters.h"

#include <charconv>

#include "shoal/base/json.h"

namespace shoal::serving {
namespace {

constexpr size_t kMostSaltBytes = 1024;
constexpr size_t kMostStops = 64;
constexpr size_t kMostStopBytes = 1024;

uint64_t read_seed(Parameters& parameters, const Job& job) {
  const Json* seed = parameters.find("seed");
  if (seed == nullptr) return job.options.has_seed ? job.model->defaults.sampling.seed : random_word();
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

Sampling read_sampling(Parameters& parameters, const Job& job) {
  Sampling sampling = job.model->defaults.sampling;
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
  sampling.logit_bias = read_logit_bias(parameters, job.options.vocabulary);
  sampling.seed = read_seed(parameters, job);
  return sampling;
}

std::vector<std::string> read_stop_strings(Parameters& parameters, const std::string& name) {
  const Json* stop = parameters.find(name);
  if (stop == nullptr) return {};
  std::vector<std::string> strings;
  for (const Json& item : *stop) {  // a string is its own only item
    if (stop->is_object() || !item.is_string())
      parameters.refuse_value(name, "a string or a list of strings", *stop);
    strings.push_back(item.get<std::string>());
    if (strings.size() > kMostStops || strings.back().empty() || strings.back().size() > kMostStopBytes) {
      parameters.refuse(name,
                        fmt::format("takes up to {} strings of 1 to {} bytes", kMostStops, kMostStopBytes));
    }
  }
  return strings;
}

std::string read_salt(Parameters& parameters, const Job& job) {
  const std::string salt = parameters.text("cache_salt").value_or("");
  if (salt.size() > kMostSaltBytes)
    parameters.refuse("cache_salt", fmt::format("takes up to {} bytes", kMostSaltBytes));
  return fmt::format("{} {} {}{}", job.model->serial, job.caller.size(), job.caller, salt);
}

}  // namespace

Request read_shared_parameters(Parameters& parameters, Job& job, const std::string& stop) {
  job.streams = parameters.flag("stream", false);
  parameters.accept({"user", "metadata", "safety_identifier", "service_tier", "prompt_cache_key",
                     "prompt_cache_retention", "prompt_cache_options", "cache_prompt"});
  const Served& model = *job.model;
  Request request{.adapter = model.adapter, .max_tokens = model.defaults.max_tokens};
  request.sampling = read_sampling(parameters, job);
  request.cache_salt = read_salt(parameters, job);
  request.min_tokens = parameters.integer("min_tokens", 0, INT32_MAX).value_or(0);
  request.stop_strings = read_stop_strings(parameters, stop);
  if (!parameters.flag("ignore_eos", false)) request.stop_tokens = model.codec.stop_tokens();
  // A special token adds no text, so a stop string that spells one would never be found there.
  const Tokenizer& tokenizer = model.codec.tokenizer();
  for (const std::string& text : request.stop_strings) {
    const std::optional<TokenId> token = tokenizer.token_id(text);
    if (token && tokenizer.is_special(*token)) request.stop_tokens.push_back(*token);
  }
  return request;
}

void read_max_tokens(Parameters& parameters, const std::string& name, int64_t least, Request& request) {
  const Json* given = parameters.find(name);
  if (given == nullptr) {
    request.max_tokens = std::max(request.max_tokens, request.min_tokens);
    return;
  }
  request.max_tokens = *given == -1 ? INT32_MAX : parameters.integer(name, least, INT32_MAX).value_or(0);
  request.sampling.max_length = 0;  // as in transformers, a request's own length replaces the model's
  if (request.min_tokens > request.max_tokens)
    parameters.refuse("min_tokens", fmt::format("is more than '{}'", name));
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

}  // namespace shoal::serving
