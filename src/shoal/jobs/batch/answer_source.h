// What decides a job's answers, found without loading the model.
#pragma once

#include "shoal/base/json.h"
#include "shoal/base/reporter.h"
#include "shoal/recipe/recipe.h"
#include "shoal/text/text_codec.h"

namespace shoal::batch {

struct AnswerSource {
  Json settings;  // by the name that the user knows each by; a resumed job must have the same
  Json synonyms;  // for some of them, another value that means the same
  bool has_template = true;
  std::optional<TextCodec> codec;  // of a model that shoal loads
  int64_t answer_tokens = 0;       // the longest answer of a model that shoal loads
};

// Fetches the model if it is on the Hub, unless a cluster is to.
AnswerSource describe_answer_source(const Recipe& recipe, Reporter& reporter);

}  // namespace shoal::batch
