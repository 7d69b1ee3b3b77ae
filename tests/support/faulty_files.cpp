#include "support/faulty_files.h"

#include <gtest/gtest.h>

#include "shoal/base/error.h"

namespace shoal::test {

class FaultyFileSystem::File final : public WritableFile {
 public:
  File(FaultyFileSystem& system, Path path, std::unique_ptr<WritableFile> real)
      : system_(system), path_(std::move(path)), real_(std::move(real)) {}

  void append(std::string_view bytes) override {
    if (system_.dies_next()) real_->append(bytes.substr(0, bytes.size() / 2));
    system_.begin(path_);
    const std::string_view fits = bytes.substr(0, system_.space_);
    real_->append(fits);
    system_.space_ -= fits.size();
    if (fits.size() < bytes.size()) fail("cannot write {}: No space left on device", path_.string());
  }

  void sync() override {
    system_.begin(path_);
    system_.synced_sizes_[path_] = std::filesystem::file_size(path_);
  }

  void close() override {
    system_.begin(path_);
    real_->close();
  }

 private:
  FaultyFileSystem& system_;
  Path path_;
  std::unique_ptr<WritableFile> real_;
};

void FaultyFileSystem::inject(Fault fault, int64_t operation) {
  fault_ = fault;
  countdown_ = operation;
  struck_ = false;
}

void FaultyFileSystem::begin(const Path& path) {
  const bool due = countdown_-- == 0;
  struck_ = struck_ || due;
  if (due || (struck_ && fault_ == Fault::die)) fail("cannot write {}: injected fault", path.string());
}

void FaultyFileSystem::cut_power() {
  for (const auto& [path, size] : synced_sizes_) {
    if (path_exists(path)) std::filesystem::resize_file(path, size);
  }
  while (!unsynced_names_.empty()) {
    const auto [path, renamed_from] = unsynced_names_.back();
    unsynced_names_.pop_back();
    if (renamed_from.empty()) {
      std::filesystem::remove_all(path);
    } else if (path_exists(path)) {
      std::filesystem::rename(path, path.parent_path() / renamed_from);
      move_records(path, path.parent_path() / renamed_from);
    }
  }
  synced_sizes_.clear();
}

// What is recorded of a file, or of anything inside a folder, follows it to its new name.
void FaultyFileSystem::move_records(const Path& from, const Path& to) {
  const auto moved = [&](const Path& path) {
    const bool inside = path.string().starts_with(from.string() + "/");
    return inside ? to / path.lexically_relative(from) : path;
  };
  std::map<Path, uint64_t> sizes;
  for (const auto& [path, size] : synced_sizes_) {
    if (path != to && !path.string().starts_with(to.string() + "/"))
      sizes[path == from ? to : moved(path)] = size;
  }
  synced_sizes_ = std::move(sizes);
  for (UnsyncedName& name : unsynced_names_) name.path = moved(name.path);
}

std::unique_ptr<WritableFile> FaultyFileSystem::open(const Path& path, bool keep) {
  begin(path);
  if (!path_exists(path)) unsynced_names_.push_back({path});
  auto real = keep ? real_file_system().open_for_append(path) : real_file_system().create(path);
  if (!keep) synced_sizes_.erase(path);
  synced_sizes_.try_emplace(path, std::filesystem::file_size(path));
  return std::make_unique<File>(*this, path, std::move(real));
}

std::unique_ptr<WritableFile> FaultyFileSystem::create(const Path& path) { return open(path, false); }

std::unique_ptr<WritableFile> FaultyFileSystem::open_for_append(const Path& path) { return open(path, true); }

void FaultyFileSystem::make_folders(const Path& path) {
  begin(path);
  if (!path_exists(path)) unsynced_names_.push_back({path});
  real_file_system().make_folders(path);
}

void FaultyFileSystem::rename(const Path& from, const Path& to) {
  begin(to);
  const bool undoable = !path_exists(to) && from.parent_path() == to.parent_path();
  real_file_system().rename(from, to);
  move_records(from, to);
  if (undoable) unsynced_names_.push_back({to, from.filename()});
}

void FaultyFileSystem::make_link(const Path& target, const Path& link) {
  begin(link);
  real_file_system().make_link(target, link);
}

void FaultyFileSystem::remove_all(const Path& path) {
  if (const auto names = list_folder(path); dies_next() && !names.empty()) {
    std::filesystem::remove_all(path / names.front());
  }
  begin(path);
  real_file_system().remove_all(path);
}

void FaultyFileSystem::sync_folder(const Path& path) {
  begin(path);
  const Path folder = std::filesystem::canonical(path);
  std::erase_if(unsynced_names_, [&](const UnsyncedName& name) {
    return std::filesystem::weakly_canonical(name.path.parent_path()) == folder;
  });
}

uint64_t FaultyFileSystem::free_bytes(const Path& /*path*/) { return space_; }

int64_t for_each_fault(const std::function<void(FaultyFileSystem&, const std::function<void()>&)>& scenario) {
  for (int64_t operation = 0;; ++operation) {
    for (const auto fault : {FaultyFileSystem::Fault::fail, FaultyFileSystem::Fault::die}) {
      SCOPED_TRACE(fmt::format("fault {} at operation {}", static_cast<int>(fault), operation));
      FaultyFileSystem files;
      scenario(files, [&] { files.inject(fault, operation); });
      if (!files.has_struck() || ::testing::Test::HasFailure()) return operation;
    }
  }
}

bool succeeds(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace shoal::test
