#include <cstdlib>

#include "shoal/base/json.h"
#include "shoal/base/reporter.h"
#include "shoal/loading/gguf_model.h"
#include "shoal/loading/gguf_text.h"
#include "shoal/models/gguf_weights.h"

namespace shoal {
namespace {

void open_and_read(std::string_view bytes) {
  const GgufFile file({.bytes = bytes}, "input", GgufFile::Need::all);
  for (const auto& [name, tensor] : file.tensors()) {
    if (tensor.bytes.size() != byte_size_of(tensor.dtype, tensor.shape)) std::abort();
    tensor.copied_as(DType::f32);
  }
  gguf_text_files(file);
  Reporter quiet;
  const Model model(parse_model_config(gguf_model_config(file, quiet), "input"));
  for (const auto& [name, tensor] : weights_from_gguf(model, file.tensors(), "input"))
    tensor.copied_as(DType::f32);
}

}  // namespace
}  // namespace shoal

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  shoal::open_and_read({reinterpret_cast<const char*>(data), size});
  return 0;
} catch (const shoal::InputError&) {
  return 0;
}
