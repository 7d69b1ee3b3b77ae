#include "shoal/hub/repo_cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/evp.h>
#include <simdjson.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <system_error>
#include <thread>
#include <tuple>

#include "shoal/base/file_lock.h"
#include "shoal/base/json.h"
#include "shoal/base/system.h"
#include "shoal/hub/http_client.h"

namespace shoal {
namespace {

bool is_abandoned(const Path& marker) {
  pid_t process = 0;
  std::string host;
  std::ifstream(marker) >> process >> host;
  return process > 0 && host == host_name() && ::kill(process, 0) != 0 && errno == ESRCH;
}

// The lock on one file of the cache, taken as huggingface_hub takes it.
// An flock or, on a file system without those, a marker PATH.soft that names its process and host. The marker
// of a dead process on this host is taken over.
class CacheLock {
 public:
  explicit CacheLock(const Path& path) : flock_(path), marker_(path.string() + ".soft") {}
  ~CacheLock() {
    if (marked_) ::unlink(marker_.c_str());
  }

  CacheLock(const CacheLock&) = delete;
  CacheLock& operator=(const CacheLock&) = delete;

  // False if someone else holds it.
  bool try_lock() {
    try {
      if (has_flock_) return flock_.try_lock();
    } catch (const LocksUnsupported&) {
      has_flock_ = false;
    }
    return try_marker();
  }

  // What to tell a user who is kept waiting.
  std::string waiting_message() const {
    return "waiting for another process that is downloading the same file" +
           (has_flock_ ? "" : "; if there is none, remove " + marker_.string());
  }

 private:
  bool try_marker() {
    if (is_abandoned(marker_)) ::unlink(marker_.c_str());
    const Descriptor file(::open(marker_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!file.is_open()) {
      if (const int cause = errno; cause != EEXIST)
        fail("cannot create {}: {}", marker_.string(), std::generic_category().message(cause));
      return false;
    }
    marked_ = true;
    const std::string holder = fmt::format("{}\n{}\n", ::getpid(), host_name());
    std::ignore = ::write(file.number(), holder.data(), holder.size());
    return true;
  }

  FileLock flock_;
  Path marker_;
  bool has_flock_ = true;
  bool marked_ = false;
};

bool is_lower_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string cache_folder_name(std::string repo, RepoKind kind) {
  if (const size_t slash = repo.find('/'); slash != std::string::npos) repo.replace(slash, 1, "--");
  return (kind == RepoKind::dataset ? "datasets--" : "models--") + repo;
}

std::optional<FileSizes> files_in_tree(const Path& tree) {
  simdjson::dom::parser parser;
  const auto json = parser.load(tree.string());
  int64_t version = 0;
  simdjson::dom::object files;
  if (json["format_version"].get(version) != simdjson::SUCCESS || version != 1 ||
      json["files"].get(files) != simdjson::SUCCESS) {
    return std::nullopt;
  }
  FileSizes sizes;
  for (const auto file : files) {
    int64_t size = 0;
    const bool has_size = file.value["size"].get(size) == simdjson::SUCCESS && size > 0;
    sizes.emplace(file.key, has_size ? size : 0);
  }
  return sizes;
}

}  // namespace

std::optional<FileNames> names_of(const std::optional<FileSizes>& files) {
  if (!files) return std::nullopt;
  FileNames names;
  for (const auto& [name, size] : *files) names.insert(name);
  return names;
}

bool is_sha1(std::string_view text) { return text.size() == 40 && is_lower_hex(text); }
bool is_sha256(std::string_view text) { return text.size() == 64 && is_lower_hex(text); }

bool has_hub_hash(const Path& file, std::string_view hash) {
  constexpr size_t kChunkBytes = 8 << 20;
  const MappedFile mapped(file);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!context || EVP_DigestInit(context.get(), is_sha1(hash) ? EVP_sha1() : EVP_sha256()) != 1) {
    fail("cannot check {}: OpenSSL lacks the hash function", file.string());
  }
  if (is_sha1(hash)) {
    const std::string git_header = fmt::format("blob {}", mapped.bytes().size());
    EVP_DigestUpdate(context.get(), git_header.c_str(), git_header.size() + 1);
  }
  for (size_t start = 0; start < mapped.bytes().size(); start += kChunkBytes) {
    const std::string_view chunk = mapped.bytes().substr(start, kChunkBytes);
    EVP_DigestUpdate(context.get(), chunk.data(), chunk.size());
    mapped.release(chunk);
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal(context.get(), digest.data(), &size);
  return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + size, "")) == hash;
}

RepoCache::RepoCache(const HubSettings& settings, const std::string& repo, FileSystem& files,
                     Reporter& reporter, RepoKind kind)
    : settings_(settings),
      files_(files),
      reporter_(reporter),
      root_(settings.cache / cache_folder_name(repo, kind)) {}

std::string RepoCache::commit_of(const std::string& revision) const {
  if (is_sha1(revision)) return revision;
  const Path ref = root_ / "refs" / revision;
  const std::string commit = path_exists(ref) ? read_file(ref).substr(0, 40) : "";
  return is_sha1(commit) ? commit : "";
}

Path RepoCache::absence_entry(const std::string& commit, const std::string& name) const {
  return root_ / ".no_exist" / commit / name;
}

RepoCache::Absence RepoCache::absence(const std::string& commit, const std::string& name) const {
  std::error_code missing;
  const uint64_t size = std::filesystem::file_size(absence_entry(commit, name), missing);
  if (missing) return Absence::unknown;
  return size == 0 ? Absence::presumed : Absence::certain;
}

std::optional<FileSizes> RepoCache::sizes(const std::string& commit) const {
  std::optional<FileSizes> files = files_in_tree(root_ / "trees" / (commit + ".json"));
  return files ? files : files_in_tree(root_ / "listings" / (commit + ".json"));
}

Json RepoCache::card(const std::string& commit) const {
  const Path file = root_ / "cards" / (commit + ".json");
  return path_exists(file) ? json_or_null(read_file(file)) : Json();
}

uint64_t RepoCache::partial_bytes() const {
  uint64_t bytes = 0;
  for (const std::string& name : list_folder(root_ / "blobs")) {
    std::error_code gone;
    const uint64_t size = name.ends_with(".incomplete") ? std::filesystem::file_size(blob(name), gone) : 0;
    if (!gone) bytes += size;
  }
  return bytes;
}

void RepoCache::record_commit(const std::string& revision, const std::string& commit) {
  const Path ref = root_ / "refs" / revision;
  files_.make_folders(snapshot(commit));
  files_.make_folders(ref.parent_path());
  with_lock("refs", [&] { write_atomically(files_, ref, commit); });
}

void RepoCache::record_absent(const std::string& commit, const std::string& name) {
  const Path entry = absence_entry(commit, name);
  files_.make_folders(entry.parent_path());
  const auto file = files_.create(entry);
  file->append("EntryNotFound\n");
  file->close();
}

void RepoCache::record_listing(const std::string& commit, const FileNames& names) {
  FileSizes files;
  for (const std::string& name : names) files[name] = 0;
  record_sizes(commit, files);
}

void RepoCache::record_sizes(const std::string& commit, const FileSizes& files) {
  std::vector<std::string> entries;
  entries.reserve(files.size());
  for (const auto& [name, size] : files)
    entries.push_back(dump_json(name) + (size > 0 ? fmt::format(R"(: {{"size": {}}})", size) : ": {}"));
  const std::string tree =
      fmt::format(R"({{"format_version": 1, "files": {{{}}}}})", fmt::join(entries, ", "));
  files_.make_folders(root_ / "listings");
  with_lock("listings", [&] { write_atomically(files_, root_ / "listings" / (commit + ".json"), tree); });
}

void RepoCache::record_card(const std::string& commit, const Json& card) {
  files_.make_folders(root_ / "cards");
  with_lock("cards",
            [&] { write_atomically(files_, root_ / "cards" / (commit + ".json"), dump_json(card)); });
}

void RepoCache::add_file(const std::string& commit, const std::string& name, const std::string& hash,
                         const std::function<void(const Path&)>& download) {
  const Path blob = root_ / "blobs" / hash;
  const Path link = snapshot(commit) / name;
  files_.make_folders(blob.parent_path());
  files_.make_folders(link.parent_path());
  files_.remove_all(absence_entry(commit, name));  // a wrong one would mislead huggingface_hub too
  with_lock(hash, [&] {
    if (path_exists(link)) return;
    if (!path_exists(blob)) {
      const Path partial = blob.string() + ".incomplete";
      download(partial);
      files_.rename(partial, blob);
    }
    files_.remove_all(link);  // it may be there, but lead nowhere
    try {
      files_.make_link(blob.lexically_relative(link.parent_path()), link);
    } catch (const Error&) {
      files_.rename(blob, link);  // on a file system without links the snapshot holds the file itself
    }
  });
}

void RepoCache::with_lock(const std::string& key, const std::function<void()>& action) {
  const Path folder = settings_.cache / ".locks" / root_.filename();
  files_.make_folders(folder);
  CacheLock lock(folder / (key + ".lock"));
  for (int waits = 0; !lock.try_lock(); ++waits) {
    if (waits == 10) reporter_.info(lock.waiting_message());
    check_not_stopped(settings_);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  action();
}

}  // namespace shoal
