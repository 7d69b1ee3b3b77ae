// One repository on the Hub: asking after its files and downloading them, with retries.
#pragma once

#include "shoal/hub/http_client.h"
#include "shoal/hub/repo_cache.h"

namespace shoal {

struct RemoteFile {
  std::string name;
  std::string commit;
  std::string hash;
  int64_t size = -1;     // if the server does not say
  std::string location;  // where the Hub keeps it, if it said; good for a while only
};

class MissingRevision : public InputError {
 public:
  using InputError::InputError;
};

class RemoteRepo {
 public:
  // When the cache could do without the network, a slow or failing one is given up at once, until it shows a
  // file.
  enum class Need : uint8_t { required, optional };

  RemoteRepo(std::string repo, const HubSettings& settings, FileSystem& files, Reporter& reporter, Need need,
             RepoKind kind = RepoKind::model);

  // With neither member, the server answered a bare 404, as a mirror does for what it merely lacks.
  struct Answer {
    std::optional<RemoteFile> file;
    std::string absent_from;  // the commit that the Hub says has no such file
  };

  // Throws InputError if the repository is missing or closed to this user.
  Answer ask(const std::string& revision, const std::string& name);
  bool has_shown_a_file() const { return shown_a_file_; }

  // Nothing if the server gives no lists.
  std::optional<FileNames> list_files(const std::string& commit) { return names_of(list_sizes(commit)); }
  std::optional<FileSizes> list_sizes(const std::string& commit);

  // What the Hub says of a revision, such as its `sha` and `cardData`. Null if the server does not say.
  Json describe(const std::string& revision);

  [[noreturn]] void fail_bare_404(const std::string& name, bool listed) const;

  // Continues `partial` until it is the whole file, synced and with the right hash.
  void download(const RemoteFile& file, const Path& partial);

  // Gives `append` a part of the file, piece by piece. No hash vouches for a part. Throws Error if the server
  // does not send parts.
  void read(RemoteFile& file, int64_t offset, int64_t size,
            const std::function<void(std::string_view)>& append);

 private:
  std::string web_path() const { return kind_ == RepoKind::dataset ? "datasets/" + repo_ : repo_; }
  // Null unless the answer is JSON. `route` follows the repository's name.
  Json ask_api(const std::string& route, const std::string& subject, HttpResponse& response);
  std::string url_of(const std::string& revision, const std::string& name) const;
  void check_access(const HttpResponse& response, const std::string& revision) const;
  void append_rest(const RemoteFile& file, const Path& partial);
  // Repeats `attempt` after a TransientError. Failures count only while `progress` does not rise.
  void with_retries(const std::string& name, const std::function<void()>& attempt,
                    const std::function<int64_t()>& progress);

  std::string repo_;
  const HubSettings& settings_;
  FileSystem& files_;
  Reporter& reporter_;
  Need need_;
  RepoKind kind_;
  bool shown_a_file_ = false;
  HttpClient http_;
};

}  // namespace shoal
