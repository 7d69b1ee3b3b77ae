#include "shoal/hub/remote_repo.h"

#include <algorithm>
#include <cctype>
#include <thread>
#include <utility>

#include "shoal/base/json.h"

namespace shoal {
namespace {

constexpr int kMaxAttempts = 6;
// A server that has never answered is most likely out of reach for good, and the user should hear so soon.
constexpr int kMaxUnansweredAttempts = 3;
constexpr std::chrono::seconds kPatience{30};
constexpr std::chrono::seconds kPatienceWhenOptional{2};

std::string percent_encoded(std::string_view text, std::string_view kept = "-_.") {
  std::string encoded;
  for (const unsigned char c : text) {
    const bool plain = std::isalnum(c) != 0 || kept.find(static_cast<char>(c)) != std::string_view::npos;
    encoded += plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return encoded;
}

std::string hash_in_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

// Fills in what is still unknown. The Hub describes a large file in its redirect to the storage host, whose
// own ETag is not a hash of the content; so the first word counts.
void describe_from(const HttpResponse& response, RemoteFile& file) {
  if (file.commit.empty()) file.commit = response.header("x-repo-commit");
  if (file.hash.empty()) file.hash = hash_in_etag(response.header("x-linked-etag"));
  if (file.size < 0) file.size = response.count_header("x-linked-size");
  if (response.status != 200) return;
  if (file.hash.empty()) file.hash = hash_in_etag(response.header("etag"));
  if (file.size < 0) file.size = response.count_header("content-length");
}

// The query of the Link header's next page, or "". Its host is not used, as a mirror may pass on the Hub's.
std::string next_page_query(const HttpResponse& response) {
  const std::string links = response.header("link");
  const size_t relation = links.find(R"(rel="next")");
  const size_t end = relation == std::string::npos ? relation : links.rfind('>', relation);
  const size_t start = end == std::string::npos ? end : links.find('?', links.rfind('<', end));
  return start < end ? links.substr(start, end - start) : "";
}

// False if the page is no list of files.
bool add_listed_files(const Json& entries, FileSizes& files) {
  const auto has_path = [](const Json& entry) { return entry.contains("path") && entry["path"].is_string(); };
  if (!entries.is_array() || !std::ranges::all_of(entries, has_path)) return false;
  for (const Json& entry : entries) {
    const Json& size = member(entry, "size");
    if (member(entry, "type") != "directory")
      files[entry["path"].get<std::string>()] =
          size.is_number_integer() ? std::max<int64_t>(size.get<int64_t>(), 0) : 0;
  }
  return true;
}

// The server's own account of a refusal, fit for a terminal.
std::string stated_reason(const HttpResponse& response) {
  std::string reason = response.header("x-error-message").substr(0, 200);
  std::erase_if(reason, [](unsigned char c) { return std::isprint(c) == 0; });
  return reason.empty() ? "HTTP 401" : reason;
}

int64_t size_so_far(const Path& partial) {
  return path_exists(partial) ? static_cast<int64_t>(std::filesystem::file_size(partial)) : 0;
}

void sleep_unless_stopped(std::chrono::milliseconds left, const HubSettings& settings) {
  for (constexpr std::chrono::milliseconds kSlice{100}; left.count() > 0; left -= kSlice) {
    check_not_stopped(settings);
    std::this_thread::sleep_for(std::min(left, kSlice));
  }
}

}  // namespace

RemoteRepo::RemoteRepo(std::string repo, const HubSettings& settings, FileSystem& files, Reporter& reporter,
                       Need need, RepoKind kind)
    : repo_(std::move(repo)),
      settings_(settings),
      files_(files),
      reporter_(reporter),
      need_(need),
      kind_(kind),
      http_(settings, need == Need::optional ? kPatienceWhenOptional : kPatience) {}

std::string RemoteRepo::url_of(const std::string& revision, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, web_path(), percent_encoded(revision),
                     percent_encoded(name, "-_./"));
}

void RemoteRepo::check_access(const HttpResponse& response, const std::string& revision) const {
  const std::string code = response.header("x-error-code");
  const bool anonymous = settings_.token.empty();
  // With a good token, a repository that is missing or private is a 404, and a gated one a 403.
  if (response.status == 401 && !anonymous) {
    fail_input(
        "the Hub refused your token for {} ({}); if it has expired, set HF_TOKEN to a new one or run hf auth "
        "login. A public {} needs none: set HF_HUB_DISABLE_IMPLICIT_TOKEN=1",
        repo_, stated_reason(response), kind_ == RepoKind::dataset ? "data set" : "model");
  }
  if (code == "GatedRepo") {
    fail_input("{} is gated: accept its terms at https://huggingface.co/{}, {}", repo_, web_path(),
               anonymous ? "and set HF_TOKEN to a token of that account"
                         : "with the account that your token belongs to");
  }
  if (code == "RevisionNotFound") {
    throw MissingRevision(fmt::format("{} has no branch, tag or commit '{}'", repo_, revision));
  }
  // The Hub tells strangers 401 whether a repository is private or does not exist.
  if (code == "RepoNotFound" || response.status == 401) {
    fail_input("{} was not found on the Hub; check the name, or if it is private, {}", repo_,
               anonymous ? "set HF_TOKEN" : "that your token (HF_TOKEN) is valid and may read it");
  }
  if (response.status == 403) {
    fail_input("access to {} was refused (HTTP 403); check the name, and that HF_TOKEN may read it", repo_);
  }
}

RemoteRepo::Answer RemoteRepo::ask(const std::string& revision, const std::string& name) {
  RemoteFile file{name};
  HttpRequest request{url_of(revision, name)};
  const auto described = [&] { return !file.commit.empty() && !file.hash.empty() && file.size >= 0; };
  request.on_redirect = [&](const HttpResponse& redirect) {
    describe_from(redirect, file);
    return !described();
  };
  HttpResponse response;
  with_retries(name, [&] { response = http_.send(request); }, [] { return 0; });
  check_access(response, revision);
  if (response.status == 404) {
    const std::string commit = response.header("x-repo-commit");
    const bool vouched = response.header("x-error-code") == "EntryNotFound" && is_sha1(commit);
    return {std::nullopt, vouched ? commit : ""};
  }
  if (response.status >= 400) fail("cannot fetch {} of {}: HTTP {}", name, repo_, response.status);

  describe_from(response, file);
  file.location = response.redirect;
  if (is_sha1(revision)) file.commit = revision;
  if (!is_sha1(file.commit) || !(is_sha1(file.hash) || is_sha256(file.hash))) {
    fail("{} gave no valid commit and hash for {} of {}; check HF_ENDPOINT and your proxy",
         origin_of(settings_.endpoint), name, repo_);
  }
  shown_a_file_ = true;
  return {file};
}

Json RemoteRepo::ask_api(const std::string& route, const std::string& subject, HttpResponse& response) {
  constexpr size_t kMaxPageBytes = size_t{16} << 20;
  std::string page;
  HttpRequest request{fmt::format("{}/api/{}/{}/{}", settings_.endpoint,
                                  kind_ == RepoKind::dataset ? "datasets" : "models", repo_, route)};
  request.on_body = [&](const HttpResponse& /*response*/, std::string_view bytes) {
    if (page.append(bytes).size() > kMaxPageBytes) fail("{} of {} has no end", subject, repo_);
  };
  const auto get_page = [&] {
    page.clear();
    response = http_.send(request);
  };
  with_retries(subject, get_page, [] { return 0; });
  return json_or_null(page);
}

std::optional<FileSizes> RemoteRepo::list_sizes(const std::string& commit) {
  constexpr int kMaxPages = 200;
  FileSizes files;
  std::string query = "?recursive=true";
  for (int pages = 0; !query.empty(); ++pages) {
    HttpResponse response;
    const Json page = ask_api(fmt::format("tree/{}{}", commit, query), "the list of files", response);
    if (kind_ == RepoKind::dataset) check_access(response, commit);  // a model can do without the list
    if (pages == kMaxPages || !add_listed_files(page, files)) return std::nullopt;
    query = next_page_query(response);
  }
  return files.empty() ? std::nullopt : std::optional(files);
}

Json RemoteRepo::describe(const std::string& revision) {
  HttpResponse response;
  Json description = ask_api("revision/" + percent_encoded(revision), "the description", response);
  check_access(response, revision);
  return description;
}

void RemoteRepo::fail_bare_404(const std::string& name, bool listed) const {
  fail("{} answers 404 for {} of {}, {}; try again, or set HF_ENDPOINT to the Hub or a complete mirror",
       origin_of(settings_.endpoint), name, repo_,
       listed ? "though it lists that file"
              : "and says neither that there is no such file nor which files there are");
}

void RemoteRepo::append_rest(const RemoteFile& file, const Path& partial) {
  int64_t done = size_so_far(partial);
  if (file.size >= 0 && done >= file.size) return;
  std::unique_ptr<WritableFile> out;
  HttpRequest request{url_of(file.commit, file.name), done};
  request.on_body = [&](const HttpResponse& response, std::string_view bytes) {
    if (!out && response.status == 200) done = 0;  // the server ignored the range
    if (!out) out = done == 0 ? files_.create(partial) : files_.open_for_append(partial);
    done += std::ssize(bytes);
    if (file.size >= 0 && done > file.size)
      throw TransientError("the server sent more bytes than it announced");
    out->append(bytes);
    reporter_.progress({file.name, done, std::max<int64_t>(file.size, 0), "", Progress::Unit::bytes});
  };
  const HttpResponse response = http_.send(request);
  if (out) out->close();
  check_access(response, file.commit);
  if (response.status == 416) return;  // the partial file is as long as the whole: its hash decides
  if (response.status >= 300) fail("cannot fetch {} of {}: HTTP {}", file.name, repo_, response.status);
  if (done < file.size) throw TransientError("the connection closed early");
  if (file.size < 0) reporter_.progress({file.name, done, done, "", Progress::Unit::bytes});
}

void RemoteRepo::download(const RemoteFile& file, const Path& partial) {
  // A second go covers a bad partial file from earlier, or one bad transfer.
  for (int go = 0; go < 2; ++go) {
    with_retries(file.name, [&] { append_rest(file, partial); }, [&] { return size_so_far(partial); });
    const auto whole = files_.open_for_append(partial);
    whole->sync();
    whole->close();
    if (has_hub_hash(partial, file.hash)) return;
    files_.remove_all(partial);
    if (go == 0) reporter_.warn(fmt::format("{} does not match its hash; downloading it again", file.name));
  }
  fail("{} of {} does not match its hash, twice; check HF_ENDPOINT and your proxy", file.name, repo_);
}

void RemoteRepo::read(RemoteFile& file, int64_t offset, int64_t size,
                      const std::function<void(std::string_view)>& append) {
  const int64_t end = offset + size;
  // Going straight to the file's location spares the Hub a request for each part, of which it allows few.
  const auto read_rest = [&] {
    if (offset == end) return;
    HttpRequest request{file.location.empty() ? url_of(file.commit, file.name) : file.location, offset,
                        end - 1};
    request.on_body = [&](const HttpResponse& response, std::string_view bytes) {
      const bool is_the_part =
          response.header("content-range").starts_with(fmt::format("bytes {}-", request.first_byte));
      if (response.status != 206 || !is_the_part || std::ssize(bytes) > end - offset)
        fail("{} does not send parts of files", origin_of(request.url));
      append(bytes);
      offset += std::ssize(bytes);
    };
    const HttpResponse response = http_.send(request);
    if (response.status >= 300 && !std::exchange(file.location, {}).empty())
      throw TransientError("a download link has expired");
    check_access(response, file.commit);
    if (response.status >= 300) fail("cannot fetch {} of {}: HTTP {}", file.name, repo_, response.status);
    if (offset < end) throw TransientError("the connection closed early");
  };
  with_retries(file.name, read_rest, [&] { return offset; });
}

void RemoteRepo::with_retries(const std::string& name, const std::function<void()>& attempt,
                              const std::function<int64_t()>& progress) {
  int64_t furthest = progress();
  for (int failures = 1;; ++failures) {
    try {
      attempt();
      return;
    } catch (const TransientError& error) {
      if (const int64_t reached = progress(); reached > furthest) {
        furthest = reached;
        failures = 1;
      }
      if (need_ == Need::optional && !shown_a_file_) throw;
      if (!http_.has_been_answered() && failures == kMaxUnansweredAttempts) {
        fail(
            "cannot reach the Hub ({}), and {} is not in the cache, or not all of it; check the network, or "
            "give a local "
            "folder",
            error.what(), repo_);
      }
      if (failures == kMaxAttempts) {
        fail("cannot fetch {} of {} ({}); the same command continues the download", name, repo_,
             error.what());
      }
      const auto delay = std::max<std::chrono::milliseconds>(
          settings_.first_retry_delay * (1 << (failures - 1)), error.retry_after);
      reporter_.info(fmt::format("{}; trying {} again in {:g} s", error.what(), name,
                                 std::chrono::duration<double>(delay).count()));
      sleep_unless_stopped(delay, settings_);
    }
  }
}

}  // namespace shoal
