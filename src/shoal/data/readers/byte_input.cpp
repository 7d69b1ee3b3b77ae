#include "shoal/data/readers/byte_input.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <new>
#include <system_error>
#include <utility>

#include "shoal/base/error.h"
#include "shoal/base/system.h"
#include "shoal/data/readers/data_files.h"

namespace shoal {
namespace {

constexpr size_t kReadAheadBytes = size_t{64} << 10;
// After a jump, perhaps only one row is wanted.
constexpr size_t kReadAheadAfterJump = size_t{4} << 10;

class StoredBytes final : public ByteSource {
 public:
  explicit StoredBytes(const Path& path)
      : name_(data_file_name(path)),
        standard_input_(path == kStandardInput),
        file_(standard_input_ ? -1 : ::open(path.c_str(), O_RDONLY | O_CLOEXEC)),
        descriptor_(standard_input_ ? STDIN_FILENO : file_.number()) {
    if (descriptor_ < 0) fail_to_read();
  }

  size_t read(char* out, size_t capacity) override {
    while (true) {
      const ssize_t count = ::read(descriptor_, out, capacity);
      if (count >= 0) return count;
      if (errno != EINTR) fail_to_read();
    }
  }

  bool jump(uint64_t offset) override {
    struct stat status{};
    if (standard_input_ || ::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) return false;
    return offset <= static_cast<uint64_t>(status.st_size) &&
           ::lseek(descriptor_, static_cast<off_t>(offset), SEEK_SET) >= 0;
  }

  bool can_jump() const override { return !standard_input_ && ::lseek(descriptor_, 0, SEEK_CUR) >= 0; }

 private:
  [[noreturn]] void fail_to_read() const {
    fail_input("cannot read {}: {}", name_, std::generic_category().message(errno));
  }

  std::string name_;
  bool standard_input_;
  Descriptor file_;
  int descriptor_;
};

}  // namespace

void ByteInput::drop_consumed() {
  if (begin_ == 0) return;
  std::memmove(buffer_.get(), buffer_.get() + begin_, end_ - begin_);
  buffer_offset_ += begin_;
  end_ -= begin_;
  begin_ = 0;
}

void ByteInput::resize(size_t capacity) {
  char* old = buffer_.release();
  char* resized = static_cast<char*>(std::realloc(old, capacity));
  buffer_.reset(resized != nullptr ? resized : old);
  if (resized == nullptr) throw std::bad_alloc();
  capacity_ = capacity;
}

std::string_view ByteInput::peek(size_t count) {
  if (end_ - begin_ < count && !ended_) {
    drop_consumed();
    if (capacity_ < count + kReadAheadBytes) resize(count + kReadAheadBytes);
    const size_t filled = count + (std::exchange(jumped_, false) ? kReadAheadAfterJump : kReadAheadBytes);
    while (end_ < count && !ended_) {
      const size_t added = source_->read(buffer_.get() + end_, filled - end_);
      ended_ = added == 0;
      end_ += added;
    }
  }
  return {buffer_.get() + begin_, std::min(count, end_ - begin_)};
}

void ByteInput::shrink() {
  constexpr size_t kWorthGivingBack = size_t{1} << 20;
  if (begin_ < kWorthGivingBack) return;
  drop_consumed();
  resize(end_ + kReadAheadBytes);
}

bool ByteInput::seek(uint64_t target) {
  if (target >= buffer_offset_ && target - buffer_offset_ <= end_) {
    begin_ = target - buffer_offset_;
    return true;
  }
  if (source_->jump(target)) {
    buffer_offset_ = target;
    begin_ = end_ = 0;
    ended_ = false;
    jumped_ = true;
    return true;
  }
  while (offset() < target) {
    const size_t skipped = peek(std::min<uint64_t>(target - offset(), kReadAheadBytes)).size();
    if (skipped == 0) break;
    consume(skipped);
  }
  return offset() == target;
}

std::string data_file_name(const Path& path) {
  return path == kStandardInput ? "standard input" : path.string();
}

ByteInput open_stored_bytes(const Path& path) { return ByteInput(std::make_unique<StoredBytes>(path)); }

}  // namespace shoal
