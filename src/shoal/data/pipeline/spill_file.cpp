#include "shoal/data/pipeline/spill_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "shoal/base/error.h"

namespace shoal {

void SpillFile::append(std::string_view bytes) {
  constexpr size_t kMostInMemory = 1 << 20;
  if (tail_.size() + bytes.size() <= kMostInMemory) {
    tail_ += bytes;
    return;
  }
  if (!file_.is_open()) {
    if (folder_.empty()) folder_ = std::filesystem::temp_directory_path();
    std::string name = folder_ / ".shuffle-XXXXXX";
    file_ = Descriptor(::mkostemp(name.data(), O_CLOEXEC));
    if (!file_.is_open() || ::unlink(name.c_str()) != 0) fail_to("make");
  }
  write(tail_);
  tail_.clear();
  write(bytes);
}

void SpillFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(file_.number(), bytes.data(), bytes.size()));
    if (count < 0) fail_to("write");
    bytes.remove_prefix(count);
    written_ += count;
  }
}

void SpillFile::read(uint64_t offset, void* out, size_t count) const {
  auto* next = static_cast<char*>(out);
  while (count > 0 && offset < written_) {
    const ssize_t got = TEMP_FAILURE_RETRY(::pread(file_.number(), next, count, static_cast<off_t>(offset)));
    if (got <= 0) fail_to("read");
    next += got;
    offset += got;
    count -= got;
  }
  if (count > 0) tail_.copy(next, count, offset - written_);
}

void SpillFile::fail_to(std::string_view action) const {
  const std::string cause = std::generic_category().message(errno);
  fail(
      "cannot {} a temporary file in {} to shuffle the data: {}.\n--shuffle-buffer N shuffles in blocks, "
      "with no file.",
      action, folder_.string(), cause);
}

}  // namespace shoal
