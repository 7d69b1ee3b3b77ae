// What a service offers, and its limits.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "shoal/infer/sampling.h"
#include "shoal/text/text_codec.h"

namespace shoal::serving {

// What a request's `model` may name.
struct ServedName {
  std::string name;
  int32_t adapter = -1;  // the engine's index; -1 is the model without any
  TextCodec codec;
  GenerationDefaults defaults;       // for what a request leaves out
  std::shared_ptr<const void> hold;  // on an AdapterLoader's adapter, which stays until no copy is left
};

// Its calls come one at a time.
class AdapterLoader {
 public:
  virtual ~AdapterLoader() = default;
  // The engine has it before any later request. `path` is a client's text. Throws InputError.
  virtual ServedName load(const std::string& name, const std::string& path) = 0;
  virtual void free_unheld() = 0;
};

struct ServiceOptions {
  // The first is the default. If there can be no other, every name means it.
  std::vector<ServedName> models;
  std::shared_ptr<AdapterLoader> adapters;  // null if clients may load none
  bool has_seed = false;           // whether a request without a seed takes the default's, or a random one
  int64_t completion_tokens = 16;  // the default max_tokens of a completion
  int64_t most_choices = 1024;     // of one request
  int64_t vocabulary = 0;          // the model's, which may be larger than the tokenizer's
  uint64_t memory = UINT64_MAX;    // for all that clients send and get, stored responses among it
};

}  // namespace shoal::serving
