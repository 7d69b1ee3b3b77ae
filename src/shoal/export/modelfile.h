// The Modelfile from which `ollama create` makes a model.
#pragma once

#include "shoal/export/exported_model.h"

namespace shoal {

// Ollama does not run Jinja, so the chat template is rewritten as a Go template. Throws InputError if the
// model has no tokenizer, or a template that cannot be rewritten.
std::string modelfile(const ExportedModel& model, std::string_view weights_file, Reporter& reporter);

}  // namespace shoal
