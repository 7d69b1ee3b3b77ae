#include "shoal/base/watched_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <csignal>
#include <functional>
#include <mutex>

#include "shoal/base/hash.h"

namespace shoal {
namespace {

// The deleter by which an owner is recognised.
struct Unwatch {
  void operator()(const WatchedFile* file) const { delete file; }
};

// Turns a read past the end of a file that was cut into zeros and a flag.
class BusErrorTrap {
 public:
  static BusErrorTrap& instance() {
    static BusErrorTrap& trap = *new BusErrorTrap;  // mappings may outlive other statics
    return trap;
  }

  void cover(std::string_view bytes, std::atomic<bool>& was_cut) {
    const std::scoped_lock lock(mutex_);
    covered_[bytes.data()] = {bytes.size(), &was_cut};
  }

  void uncover(std::string_view bytes) {
    const std::scoped_lock lock(mutex_);
    covered_.erase(bytes.data());
  }

 private:
  struct Mapping {
    size_t size = 0;
    std::atomic<bool>* was_cut = nullptr;
  };

  BusErrorTrap() {
    struct sigaction action = {};
    action.sa_sigaction = handle;
    action.sa_flags = SA_SIGINFO;
    ::sigaction(SIGBUS, &action, &before_);
  }

  static void handle(int signal, siginfo_t* info, void* /*context*/) {
    BusErrorTrap& trap = instance();
    if (info->si_code == BUS_ADRERR && trap.blank(static_cast<const char*>(info->si_addr))) return;
    ::sigaction(signal, &trap.before_, nullptr);
    ::raise(signal);
  }

  // The lock is safe here: the fault comes from reading a mapping, which no holder of the lock does.
  bool blank(const char* address) {
    const std::scoped_lock lock(mutex_);
    const auto found = covered_.lower_bound(address);
    if (found == covered_.end() || address >= found->first + found->second.size) return false;
    *found->second.was_cut = true;
    return ::mmap(const_cast<char*>(found->first), found->second.size, PROT_READ,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
  }

  std::mutex mutex_;
  std::map<const char*, Mapping, std::greater<>> covered_;
  struct sigaction before_ = {};
};

uint64_t with_time(uint64_t key, const timespec& time) {
  return random_bits(random_bits(key, time.tv_sec), time.tv_nsec);
}

}  // namespace

std::shared_ptr<const WatchedFile> WatchedFile::open(const Path& path, const Path& final_name) {
  return {new WatchedFile(path, final_name), Unwatch{}};
}

const WatchedFile* WatchedFile::behind(const std::shared_ptr<const void>& owner) {
  return std::get_deleter<Unwatch>(owner) != nullptr ? static_cast<const WatchedFile*>(owner.get()) : nullptr;
}

// No descriptor is kept, as a node maps more files than a process may hold open.
WatchedFile::WatchedFile(const Path& path, const Path& final_name)
    : MappedFile(path), name_(std::filesystem::absolute(final_name.empty() ? path : final_name)) {
  struct stat status{};
  ::stat(path.c_str(), &status);
  inode_ = random_bits(status.st_dev, status.st_ino);
  content_ = with_time(bytes().size(), status.st_mtim);
  stamp_ = with_time(random_bits(content_, status.st_ino), status.st_ctim);
  BusErrorTrap::instance().cover(bytes(), was_cut_);
}

WatchedFile::~WatchedFile() { BusErrorTrap::instance().uncover(bytes()); }

bool WatchedFile::has_changed() const {
  struct stat status{};
  return was_cut_ ||
         (::stat(name_.c_str(), &status) == 0 && random_bits(status.st_dev, status.st_ino) == inode_ &&
          with_time(status.st_size, status.st_mtim) != content_);
}

void WatchedFiles::add(const std::shared_ptr<const void>& owner) {
  if (const WatchedFile* file = WatchedFile::behind(owner)) files_[file] = owner;
}

void WatchedFiles::merge(const WatchedFiles& other) {
  for (const auto& [file, weak] : other.files_) add(weak.lock());
}

std::optional<std::string> WatchedFiles::change() const {
  for (const auto& [file, weak] : files_) {
    if (const std::shared_ptr<const void> alive = weak.lock(); alive && file->has_changed()) {
      return fmt::format("{} was changed by another program while its weights were in use",
                         file->name().string());
    }
  }
  return std::nullopt;
}

void WatchedFiles::check() const {
  if (const std::optional<std::string> message = change()) throw FileChanged(*message);
}

void WatchedFiles::check_often() {
  constexpr size_t kFewFiles = 32;
  const auto start = std::chrono::steady_clock::now();
  if (files_.size() > kFewFiles && start < next_check_) return;
  check();
  next_check_ = start + 50 * (std::chrono::steady_clock::now() - start);
}

}  // namespace shoal
