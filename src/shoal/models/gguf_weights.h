// Between a model's parameters and the tensors of a GGUF file, as its GgufForm lays them out.
#pragma once

#include <set>

#include "shoal/models/gguf_form.h"

namespace shoal {

// Some of a GGUF tensor's rows: all or a part of a parameter's.
struct GgufPart {
  const Parameter* parameter = nullptr;
  std::shared_ptr<const GgufPlace> place;

  // From the parameter's values.
  HostTensor laid_out(const HostTensor& values) const;
};

struct GgufWeight {
  std::string name;
  Shape shape;
  std::vector<GgufPart> parts;  // a layer's experts share one tensor
};

// In the order of the parameters.
std::vector<GgufWeight> gguf_weights(const Model& model, const GgufForm& form);

// The last names of the layers whose adapters llama.cpp would pass over.
std::set<std::string> layers_unadapted_in_gguf(const Model& model);

// Converters may join tensors that have the same input, so that each matrix has the rows of all. This is the
// one among `tensors` that holds those of `name`; or that name, if none does.
std::string gguf_holder_of(const std::string& name, const NamedTensors& tensors);

// The way back: a file's tensors under the model's names. Reads no bytes. Throws InputError, starting with
// `where`, unless they are exactly those that the model calls for.
NamedTensors weights_from_gguf(const Model& model, const NamedTensors& tensors, const std::string& where);

}  // namespace shoal
