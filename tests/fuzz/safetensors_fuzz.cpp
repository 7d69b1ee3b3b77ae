#include <cstdlib>

#include "shoal/base/error.h"
#include "shoal/formats/safetensors.h"

namespace {

void parse_and_read(std::string_view bytes) {
  try {
    for (const auto& [name, tensor] : shoal::parse_safetensors(bytes, "input").tensors) {
      if (tensor.bytes.size() != shoal::element_count(tensor.shape) * size_of(tensor.dtype)) std::abort();
      tensor.copied_as(tensor.dtype);
    }
  } catch (const shoal::InputError&) {
    return;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  parse_and_read(input);
  // Mutations rarely keep the header's length right, so also try the input as header, NUL, data.
  const uint64_t length = std::min(input.find('\0'), size);
  std::string framed(reinterpret_cast<const char*>(&length), sizeof(length));
  framed.append(input.substr(0, length)).append(input.substr(std::min<size_t>(length + 1, size)));
  parse_and_read(framed);
  return 0;
}
