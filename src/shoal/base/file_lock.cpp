#include "shoal/base/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <tuple>
#include <utility>

namespace shoal {
namespace {

[[noreturn]] void fail_to_lock(const Path& path) {
  const std::string cause = std::generic_category().message(errno);
  fail("cannot lock {}: {}", path.string(), cause);
}

}  // namespace

FileLock::FileLock(Path path)
    : path_(std::move(path)), file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (!file_.is_open()) fail_to_lock(path_);
}

FileLock::~FileLock() {
  if (held_) std::ignore = ::ftruncate(file_.number(), 0);
}

bool FileLock::try_lock(std::string_view holder) {
  if (::flock(file_.number(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) return false;
    if (errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP)
      throw LocksUnsupported(fmt::format("cannot lock {}: its file system has no locks", path_.string()));
    fail_to_lock(path_);
  }
  held_ = true;
  // The holder's name is a courtesy: the lock is good even if the disk is too full to record it.
  std::ignore = ::ftruncate(file_.number(), 0);
  std::ignore = ::pwrite(file_.number(), holder.data(), holder.size(), 0);
  return true;
}

}  // namespace shoal
