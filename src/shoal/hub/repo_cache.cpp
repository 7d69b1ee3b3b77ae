#include "shoal/hub/repo_cache.h"

#include <fmt/format.h>
#include <openssl/evp.h>
#include <simdjson.h>

#include <array>
#include <thread>

#include "shoal/base/file_lock.h"
#include "shoal/hub/http_client.h"

namespace shoal {
namespace {

bool is_lower_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string cache_folder_name(std::string repo) {
  if (const size_t slash = repo.find('/'); slash != std::string::npos) repo.replace(slash, 1, "--");
  return "models--" + repo;
}

bool tree_lacks(const Path& tree, const std::string& name) {
  simdjson::dom::parser parser;
  const auto json = parser.load(tree.string());
  int64_t version = 0;
  return json["format_version"].get(version) == simdjson::SUCCESS && version == 1 &&
         json["files"].is_object() && json["files"][name].error() == simdjson::NO_SUCH_FIELD;
}

}  // namespace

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
                     Reporter& reporter)
    : settings_(settings),
      files_(files),
      reporter_(reporter),
      root_(settings.cache / cache_folder_name(repo)) {}

std::string RepoCache::commit_of(const std::string& revision) const {
  if (is_sha1(revision)) return revision;
  const Path ref = root_ / "refs" / revision;
  const std::string commit = path_exists(ref) ? read_file(ref).substr(0, 40) : "";
  return is_sha1(commit) ? commit : "";
}

bool RepoCache::is_known_absent(const std::string& commit, const std::string& name) const {
  return path_exists(root_ / ".no_exist" / commit / name) ||
         tree_lacks(root_ / "trees" / (commit + ".json"), name);
}

void RepoCache::record_commit(const std::string& revision, const std::string& commit) {
  const Path ref = root_ / "refs" / revision;
  files_.make_folders(snapshot(commit));
  files_.make_folders(ref.parent_path());
  with_lock("refs", [&] { write_atomically(files_, ref, commit); });
}

void RepoCache::record_absent(const std::string& commit, const std::string& name) {
  const Path folder = root_ / ".no_exist" / commit;
  files_.make_folders(folder);
  files_.create(folder / name)->close();
}

void RepoCache::add_file(const std::string& commit, const std::string& name, const std::string& hash,
                         const std::function<void(const Path&)>& download) {
  const Path blob = root_ / "blobs" / hash;
  const Path link = snapshot(commit) / name;
  files_.make_folders(blob.parent_path());
  files_.make_folders(link.parent_path());
  with_lock(hash, [&] {
    if (path_exists(link)) return;
    if (!path_exists(blob)) {
      const Path partial = blob.string() + ".incomplete";
      download(partial);
      files_.rename(partial, blob);
    }
    files_.remove_all(link);  // it may be there, but lead nowhere
    try {
      files_.make_link(Path("../../blobs") / hash, link);
    } catch (const Error&) {
      files_.rename(blob, link);  // on a file system without links the snapshot holds the file itself
    }
  });
}

void RepoCache::with_lock(const std::string& key, const std::function<void()>& action) {
  const Path folder = settings_.cache / ".locks" / root_.filename();
  files_.make_folders(folder);
  FileLock lock(folder / (key + ".lock"));
  for (int waits = 0; !lock.try_lock(); ++waits) {
    if (waits == 10) reporter_.info("waiting for another process that is downloading the same file");
    check_not_stopped(settings_);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  action();
}

}  // namespace shoal
