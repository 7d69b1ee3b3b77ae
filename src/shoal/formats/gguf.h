// Writing GGUF, version 3: the file that llama.cpp reads.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/base/files.h"
#include "shoal/formats/gguf_blocks.h"
#include "shoal/tensor/host_tensor.h"

namespace shoal {

// Typed keys, in the order added. llama.cpp refuses a key of the wrong type, or one that occurs twice.
class GgufMetadata {
 public:
  void add_text(std::string_view key, std::string_view value);
  void add_flag(std::string_view key, bool value);
  void add_u32(std::string_view key, int64_t value);
  void add_i32(std::string_view key, int64_t value);
  void add_f32(std::string_view key, double value);
  void add_list(std::string_view key, const std::vector<std::string>& values);
  void add_list(std::string_view key, const std::vector<int32_t>& values);
  void add_list(std::string_view key, const std::vector<float>& values);
  void add_list(std::string_view key, const std::vector<bool>& values);

  uint64_t count() const { return count_; }
  const std::string& bytes() const { return bytes_; }

 private:
  enum class Kind : uint8_t { u32 = 4, i32 = 5, f32 = 6, flag = 7, text = 8, list = 9 };

  template <class T>
  void add(std::string_view key, Kind kind, const T& value);
  template <class T>
  void add_items(std::string_view key, Kind kind, const std::vector<T>& values);

  uint64_t count_ = 0;
  std::string bytes_;
};

struct GgufTensor {
  std::string name;
  DType type = DType::f32;
  Shape shape;  // outermost first, as everywhere else; the file lists it the other way
  // Each gives the next run of whole rows, in that type or in any other, from which they are rounded. Only
  // one result is held at a time.
  std::vector<std::function<HostTensor()>> parts;
};

// Writes and syncs the file; not atomic. Throws InputError, naming the tensor, for values that are not finite
// or that its type cannot hold.
void write_gguf(FileSystem& files, const Path& path, const GgufMetadata& metadata,
                const std::vector<GgufTensor>& tensors);

}  // namespace shoal
