#include "shoal/hub/cache_lock.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <system_error>
#include <tuple>

namespace shoal {
namespace {

std::string marker_host() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

bool is_abandoned(const Path& marker) {
  pid_t process = 0;
  std::string host;
  std::ifstream(marker) >> process >> host;
  return process > 0 && host == marker_host() && ::kill(process, 0) != 0 && errno == ESRCH;
}

}  // namespace

CacheLock::~CacheLock() {
  if (marked_) ::unlink(marker_.c_str());
}

bool CacheLock::try_lock() {
  try {
    if (has_flock_) return flock_.try_lock();
  } catch (const LocksUnsupported&) {
    has_flock_ = false;
  }
  return try_marker();
}

bool CacheLock::try_marker() {
  if (is_abandoned(marker_)) ::unlink(marker_.c_str());
  const int descriptor = ::open(marker_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) {
    if (const int cause = errno; cause != EEXIST)
      fail("cannot create {}: {}", marker_.string(), std::generic_category().message(cause));
    return false;
  }
  marked_ = true;
  const std::string holder = fmt::format("{}\n{}\n", ::getpid(), marker_host());
  std::ignore = ::write(descriptor, holder.data(), holder.size());
  ::close(descriptor);
  return true;
}

std::string CacheLock::waiting_message() const {
  return "waiting for another process that is downloading the same file" +
         (has_flock_ ? "" : "; if there is none, remove " + marker_.string());
}

}  // namespace shoal
