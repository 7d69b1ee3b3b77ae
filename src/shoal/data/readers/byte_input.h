// Bytes read forwards through a window, from a file or from a decoder stacked on one.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>

#include "shoal/base/files.h"

namespace shoal {

class ByteSource {
 public:
  virtual ~ByteSource() = default;
  // Fills some of `out` and returns how much, 0 only at the end. `capacity` is at least 4.
  virtual size_t read(char* out, size_t capacity) = 0;
  // False, with nothing changed, if this source cannot jump there.
  virtual bool jump(uint64_t /*offset*/) { return false; }
  virtual bool can_jump() const { return false; }
};

class ByteInput {
 public:
  explicit ByteInput(std::unique_ptr<ByteSource> source) : source_(std::move(source)) {}

  // The next `count` bytes, or fewer at the end. Valid until the next peek or seek.
  std::string_view peek(size_t count);
  // `count` is at most what the last peek returned.
  void consume(size_t count) { begin_ += count; }
  uint64_t offset() const { return buffer_offset_ + begin_; }
  // False if the offset is past the end, or behind in a source that cannot go back.
  bool seek(uint64_t target);
  bool can_jump() const { return source_->can_jump(); }
  // Gives back the memory of a long peek whose bytes are consumed. What peek returned is then no longer
  // valid.
  void shrink();

 private:
  void drop_consumed();
  void resize(size_t capacity);

  std::unique_ptr<ByteSource> source_;
  // realloc grows and shrinks a large block in place, and touches none of it.
  std::unique_ptr<char, void (*)(void*)> buffer_{nullptr, std::free};
  size_t capacity_ = 0;
  uint64_t buffer_offset_ = 0;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool ended_ = false;
  bool jumped_ = false;
};

// The name to use in messages.
std::string data_file_name(const Path& path);

// A file, a pipe or standard input, as stored.
ByteInput open_stored_bytes(const Path& path);

// Undoes gzip or zstd where the first bytes show one. Reading throws InputError if the data is damaged or
// cut.
ByteInput decompressed(ByteInput input, const std::string& name);

}  // namespace shoal
