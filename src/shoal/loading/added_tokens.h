// Tokens that training adds or must learn: those of --add-tokens, and the markers of a chat template.
#pragma once

#include "shoal/data/dataset.h"
#include "shoal/loading/model_description.h"
#include "shoal/loading/starting_weights.h"

namespace shoal {

// The source's, with those tokens in its tokenizer.
TextCodec codec_to_train(const Recipe& recipe, const ModelSource& source, ChatOptions chat);
// As describe_model, with that codec and a row for each token.
ModelDescription describe_model_to_train(const Recipe& recipe, const ModelSource& source,
                                         const ChatOptions& chat);

struct TokenLearning {
  const Recipe& recipe;
  const ModelSource& source;
  const ModelDescription& description;
  const Model& model;
  const Dataset& data;
};

// For a run that begins. New tokens start as the mean of the tokens that spelt them, and a marker that ends
// answers and was never trained starts as the EOS. Under LoRA their rows train, as do those of all the
// markers if the data teaches that one and the head cannot tell it from other tokens, and then of any other
// added token of which the same holds.
void start_tokens(const TokenLearning& learning, StartingWeights& start, Reporter& reporter);

}  // namespace shoal
