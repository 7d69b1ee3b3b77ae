// Reading GGUF files, of versions 2 and 3.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "shoal/base/error.h"
#include "shoal/base/files.h"
#include "shoal/base/json_fwd.h"
#include "shoal/tensor/host_tensor.h"

namespace shoal {

// The bytes given end inside the header.
class GgufHeaderCut : public InputError {
 public:
  using InputError::InputError;
};

// Nothing is copied. All that it throws is InputError, starting with the file's name.
class GgufFile {
 public:
  // With `header`, the tensors may lie past the end, and then have no bytes.
  enum class Need : uint8_t { header, all };

  // `file` has the bytes, and any owner of them.
  GgufFile(const HostTensor& file, std::string where, Need need);

  // Takes in the tensors of the next part of a split model.
  void append(GgufFile part);
  // How many parts there should be.
  int64_t parts() const;
  // Throws unless all are here.
  void check_whole() const;

  const std::string& name() const { return where_; }
  std::string_view header() const { return header_.bytes; }
  const NamedTensors& tensors() const { return tensors_; }

  // The keys that start so, without that start. Lists as long as a vocabulary are left out.
  Json values_under(std::string_view prefix) const;
  // Of a list; empty if the key is absent.
  std::vector<std::string_view> texts(const std::string& key) const;
  std::vector<double> numbers(const std::string& key) const;

 private:
  struct Entry {
    uint32_t kind = 0;
    std::optional<uint64_t> count;  // of a list
    std::string_view bytes;
  };

  class Cursor;
  void read_entry(Cursor& cursor);
  void read_tensors(Cursor& cursor, uint64_t count, const HostTensor& file, Need need);
  int64_t integer(const std::string& key, int64_t fallback) const;

  std::string where_;
  HostTensor header_;
  std::map<std::string, Entry> entries_;
  NamedTensors tensors_;
  int64_t parts_read_ = 1;
};

// All the parts of the model that this file is one of, in order, by llama.cpp's way of naming them.
std::vector<std::string> gguf_part_names(const std::string& name);

// Maps the file and its other parts.
GgufFile read_gguf(const Path& path, GgufFile::Need need);

}  // namespace shoal
