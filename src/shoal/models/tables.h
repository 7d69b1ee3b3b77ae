// The embedding and the head, where an adapter or added tokens resize them or part a tied pair.
#pragma once

#include "shoal/formats/peft.h"
#include "shoal/models/model.h"

namespace shoal {

// Under any family's name for it, so that an adapter can be read before its model.
bool is_token_embedding(std::string_view path);

// The rows of the tables that the adapter holds, or else the base's with the trainable tokens that follow on
// from it.
int64_t vocabulary_under(const Adapter& adapter, int64_t of_base);

// These change a model's config and its JSON alike. An adapter sets the vocabulary, and unties a head that it
// changes in another way than the embedding.
void fit_config_to_adapter(const Adapter& stored, Json& json, ModelConfig& config);
void resize_vocabulary(int64_t tokens, Json& json, ModelConfig& config);

// Of the parameter in the model's weights files; empty if they lack it.
Shape stored_shape(const Model& model, const Parameter& parameter);

// Gives a tensor whose bytes can be read.
using TensorFetcher = HostTensor (*)(const HostTensor&);

// From weights in their stored shapes to the model's, with an adapter's frozen tables in place. New rows are
// the mean of the old ones.
NamedTensors with_fitted_tables(const Model& model, NamedTensors weights, const Adapter* canonical,
                                TensorFetcher fetch);

// The part of canonical_adapter for tables, once the paths are the model's.
void settle_adapter_tables(const Model& model, Adapter& adapter);

// Throws InputError if the adapter changes the base's own weights, which other adapters then cannot use.
void check_shares_base(const Model& model, const NamedTensors& base, const Adapter& stored,
                       TensorFetcher fetch);

// The mean of those rows of a table.
std::vector<float> mean_of_rows(const HostTensor& table, const std::vector<int32_t>& rows);

}  // namespace shoal
