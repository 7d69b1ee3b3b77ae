#include "shoal/formats/gguf.h"

#include <algorithm>
#include <ranges>
#include <type_traits>

#include "shoal/base/error.h"
#include "shoal/tensor/block_fitting.h"

namespace shoal {
namespace {

constexpr uint32_t kGgufVersion = 3;
constexpr uint64_t kGgufAlignment = 32;
// Values are converted this many at a time, so that no tensor is ever whole in f32.
constexpr size_t kGgufValuesAtOnce = kMostBlockSize << 10;

// A number as it lies in memory, or a text after its length.
template <class T>
void put_gguf(std::string& bytes, const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
  } else {
    put_gguf<uint64_t>(bytes, value.size());
    bytes += value;
  }
}

uint64_t gguf_padding(uint64_t size) { return (kGgufAlignment - size % kGgufAlignment) % kGgufAlignment; }

uint64_t stored_size(const GgufTensor& tensor) { return byte_size_of(tensor.type, tensor.shape); }

std::string gguf_header(const GgufMetadata& metadata, const std::vector<GgufTensor>& tensors) {
  std::string header = "GGUF";
  put_gguf(header, kGgufVersion);
  put_gguf<uint64_t>(header, tensors.size());
  put_gguf(header, metadata.count());
  header += metadata.bytes();
  uint64_t offset = 0;
  for (const GgufTensor& tensor : tensors) {
    put_gguf(header, tensor.name);
    put_gguf<uint32_t>(header, tensor.shape.size());
    for (const int64_t size : std::views::reverse(tensor.shape)) put_gguf(header, size);
    put_gguf(header, gguf_number_of(tensor.type));
    put_gguf(header, offset);
    offset += stored_size(tensor) + gguf_padding(stored_size(tensor));
  }
  header.append(gguf_padding(header.size()), '\0');
  return header;
}

void append_gguf_tensor(WritableFile& file, const GgufTensor& tensor) {
  std::vector<float> values;
  std::string bytes;
  uint64_t written = 0;
  for (const auto& read_part : tensor.parts) {
    const HostTensor part = read_part();
    if (part.dtype == tensor.type && has_blocks(part.dtype)) {
      file.append(part.bytes);
      written += part.bytes.size();
      continue;
    }
    for (int64_t done = 0, count = element_count(part.shape); done < count; done += std::ssize(values)) {
      values.resize(std::min<size_t>(kGgufValuesAtOnce, count - done));
      convert_elements(part.bytes.data() + byte_size_of(part.dtype, {done}), part.dtype, values.data(),
                       DType::f32, values.size());
      bytes.clear();
      if (!append_rounded(tensor.type, values, bytes)) {
        fail_input("the weights for {} are not finite, or are too large for 16 bits; did training diverge?",
                   tensor.name);
      }
      file.append(bytes);
      written += bytes.size();
    }
  }
  if (written != stored_size(tensor))
    fail("the parts of {} do not add up to {}", tensor.name, to_string(tensor.shape));
  file.append(std::string(gguf_padding(written), '\0'));
}

}  // namespace

template <class T>
void GgufMetadata::add(std::string_view key, Kind kind, const T& value) {
  ++count_;
  put_gguf(bytes_, key);
  put_gguf(bytes_, static_cast<uint32_t>(kind));
  put_gguf(bytes_, value);
}

template <class T>
void GgufMetadata::add_items(std::string_view key, Kind kind, const std::vector<T>& values) {
  add(key, Kind::list, static_cast<uint32_t>(kind));
  put_gguf<uint64_t>(bytes_, values.size());
  for (const T& value : values) put_gguf(bytes_, value);
}

void GgufMetadata::add_text(std::string_view key, std::string_view value) { add(key, Kind::text, value); }
void GgufMetadata::add_flag(std::string_view key, bool value) { add<uint8_t>(key, Kind::flag, value); }
void GgufMetadata::add_u32(std::string_view key, int64_t value) { add<uint32_t>(key, Kind::u32, value); }
void GgufMetadata::add_i32(std::string_view key, int64_t value) { add<int32_t>(key, Kind::i32, value); }
void GgufMetadata::add_f32(std::string_view key, double value) { add<float>(key, Kind::f32, value); }

void GgufMetadata::add_list(std::string_view key, const std::vector<std::string>& values) {
  add_items(key, Kind::text, values);
}

void GgufMetadata::add_list(std::string_view key, const std::vector<int32_t>& values) {
  add_items(key, Kind::i32, values);
}

void GgufMetadata::add_list(std::string_view key, const std::vector<float>& values) {
  add_items(key, Kind::f32, values);
}

void GgufMetadata::add_list(std::string_view key, const std::vector<bool>& values) {
  add_items(key, Kind::flag, std::vector<uint8_t>(values.begin(), values.end()));
}

void write_gguf(FileSystem& files, const Path& path, const GgufMetadata& metadata,
                const std::vector<GgufTensor>& tensors) {
  const auto file = files.create(path);
  file->append(gguf_header(metadata, tensors));
  for (const GgufTensor& tensor : tensors) append_gguf_tensor(*file, tensor);
  file->sync();
  file->close();
}

}  // namespace shoal
