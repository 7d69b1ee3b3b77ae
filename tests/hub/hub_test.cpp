#include "shoal/hub/hub.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <future>
#include <map>

#include "hub/mock_server.h"
#include "shoal/base/stopwatch.h"
#include "shoal/hub/remote_repo.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/warnings.h"

namespace {
std::atomic<bool> file_system_has_locks = true;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)
}

// Takes the place of the C library's.
extern "C" int flock(int descriptor, int operation) noexcept {
  if (file_system_has_locks) return static_cast<int>(::syscall(SYS_flock, descriptor, operation));
  errno = ENOSYS;
  return -1;
}

namespace shoal {
namespace {

using Names = std::vector<std::string>;
using test::MockReply;
using test::MockRequest;

struct HostedFile {
  std::string content;
  std::string hash;  // from `git hash-object` or, for large files, `sha256sum`
};

MockReply ranged_reply(const MockRequest& request, const std::string& content) {
  const std::string range = request.header("Range");
  if (range.empty()) return {200, {}, content};
  return {206, {}, content.substr(std::stoul(range.substr(range.find('=') + 1)))};
}

// Behaves as the Hub does: small files come directly, large ones by a redirect to another server.
class Hub : public ::testing::Test {
 protected:
  Hub() { ::setenv("no_proxy", "127.0.0.1", 1); }

  HubSnapshot fetch(HubFiles wanted = HubFiles::weights, const std::string& revision = "main") {
    return fetch_from_hub({"org/name", revision}, wanted, settings, real_file_system(), warnings);
  }

  MockReply hub_reply(const MockRequest& request) {
    if (request.path.find("/api/") != std::string::npos) return lists ? list_reply(request) : MockReply{404};
    const std::string name =
        request.path.substr(request.path.find('/', request.path.find("resolve/") + 8) + 1);
    const auto found = hosted.find(name);
    if (name == withheld || (found == hosted.end() && mirror)) return {404};
    if (found == hosted.end()) return {404, {"X-Error-Code: EntryNotFound", "X-Repo-Commit: " + commit}};
    const auto& [content, hash] = found->second;
    if (hash.size() != 64) return {200, {"X-Repo-Commit: " + commit, "ETag: W/\"" + hash + '"'}, content};
    return {302,
            {"X-Repo-Commit: " + commit, "X-Linked-Etag: \"" + hash + '"',
             fmt::format("X-Linked-Size: {}", content.size()), "Location: " + storage.url() + "/blob"}};
  }

  // One file a page.
  MockReply list_reply(const MockRequest& request) {
    const size_t cursor = request.path.find("cursor=");
    const int page = cursor == std::string::npos ? 0 : std::stoi(request.path.substr(cursor + 7));
    MockReply reply{
        200,
        {},
        fmt::format(R"([{{"type": "file", "path": "{}"}}])", std::next(hosted.begin(), page)->first)};
    if (page + 1 < std::ssize(hosted))
      reply.headers = {fmt::format(R"(Link: <{}/tree?cursor={}>; rel="next")", storage.url(), page + 1)};
    return reply;
  }

  void presume_absent(const Names& names) {
    for (const std::string& name : names) dir.write((repo / ".no_exist" / commit / name).string(), "");
  }

  void hub_always(const MockReply& reply) {
    on_hub = [reply](const MockRequest&) { return reply; };
  }

  bool lists = false;
  bool mirror = false;   // answers a bare 404 for what it lacks
  std::string withheld;  // is listed, but gets a bare 404
  test::TempDir dir;
  Path repo = dir / "models--org--name";
  std::string commit = std::string(40, 'c');
  HostedFile small{"{}", "9e26dfeeb6e641a33dae4961196235bdb965b21b"};
  HostedFile large{"0123456789", "84d89877f0d4041efb6bf91a16f0248f2fd573e6af05c19f96bedb9f882f7882"};
  std::map<std::string, HostedFile> hosted{{"config.json", small},
                                           {"tokenizer.json", small},
                                           {"vocab.json", small},
                                           {"model.safetensors", large},
                                           {"pytorch_model.bin", large}};
  test::MockServer::Handler on_hub = [this](const MockRequest& request) { return hub_reply(request); };
  test::MockServer::Handler on_storage = [this](const MockRequest& request) {
    return ranged_reply(request, large.content);
  };
  test::MockServer hub{[this](const MockRequest& request) { return on_hub(request); }};
  test::MockServer storage{[this](const MockRequest& request) { return on_storage(request); }};
  HubSettings settings{
      .cache = dir.path(), .endpoint = hub.url(), .first_retry_delay = std::chrono::milliseconds(0)};
  test::Warnings warnings;
};

TEST_F(Hub, FetchesOnlyWhatIsWantedIntoTheStandardLayout) {
  EXPECT_EQ(list_folder(fetch(HubFiles::config).folder), Names{"config.json"});
  EXPECT_EQ(list_folder(fetch(HubFiles::tokenizer).folder), (Names{"config.json", "tokenizer.json"}));
  const HubSnapshot snapshot = fetch();
  EXPECT_EQ(snapshot.commit, commit);
  EXPECT_EQ(snapshot.folder, repo / "snapshots" / commit);
  EXPECT_EQ(list_folder(snapshot.folder), (Names{"config.json", "model.safetensors", "tokenizer.json"}));
  EXPECT_EQ(std::filesystem::read_symlink(snapshot.folder / "model.safetensors"),
            "../../blobs/" + large.hash);
  EXPECT_EQ(read_file(snapshot.folder / "model.safetensors"), large.content);
  EXPECT_EQ(read_file(repo / "refs/main"), commit);
  EXPECT_TRUE(path_exists(repo / ".no_exist" / commit / "chat_template.jinja"));
  EXPECT_EQ(std::ranges::count(hub.take_requests(), "GET", &MockRequest::method),
            4);  // two blobs, and two tries for a list

  EXPECT_EQ(fetch().folder, fetch(HubFiles::weights, commit).folder);
  EXPECT_TRUE(hub.take_requests().empty());
}

TEST_F(Hub, FetchesShardsOrAnAdapter) {
  hosted.erase("model.safetensors");
  hosted["model.safetensors.index.json"] = {R"({"weight_map":{"a":"s 1.safetensors","b":"s2.safetensors"}})",
                                            "660aca1a929cda559f7b69a6186b7db6cfe743c6"};
  hosted["s%201.safetensors"] = hosted["s2.safetensors"] = large;
  EXPECT_EQ(read_file(fetch().folder / "s 1.safetensors"), read_file(fetch().folder / "s2.safetensors"));

  commit.assign(40, 'd');
  hosted = {{"adapter_config.json", small}, {"adapter_model.safetensors", large}};
  EXPECT_EQ(list_folder(fetch(HubFiles::weights, "refs/pr/1").folder).size(), 2);
  EXPECT_EQ(read_file(repo / "refs/refs/pr/1"), commit);
  const auto asked_by_name = [](const MockRequest& request) {
    return request.path == "/org/name/resolve/refs%2Fpr%2F1/config.json";
  };
  EXPECT_TRUE(std::ranges::any_of(hub.take_requests(), asked_by_name));
}

TEST_F(Hub, APartComesFromWhereTheFileIsKeptDespiteAnExpiredLinkAndABrokenConnection) {
  int calls = 0;
  on_storage = [&](const MockRequest& request) -> MockReply {
    if (++calls == 2) return {403};
    const std::string range = request.header("Range").substr(6);
    const size_t first = std::stoul(range);
    const size_t last = std::stoul(range.substr(range.find('-') + 1));
    return {206,
            {"Content-Range: bytes " + range + "/10"},
            large.content.substr(first, last + 1 - first),
            calls == 3 ? 2 : std::string::npos};
  };
  settings.token = "secret";
  RemoteRepo remote("org/name", settings, real_file_system(), warnings, RemoteRepo::Need::required);
  RemoteFile file = remote.ask(commit, "model.safetensors").file.value_or(RemoteFile());
  const auto read = [&](int64_t offset, int64_t size) {
    std::string part;
    remote.read(file, offset, size, [&](std::string_view bytes) { part += bytes; });
    return part;
  };
  EXPECT_EQ(read(0, 2), "01");
  EXPECT_EQ(hub.take_requests().size(), 1);
  EXPECT_EQ(read(3, 5), "34567");
  for (const MockRequest& request : storage.take_requests())
    EXPECT_EQ(request.text.find("secret"), std::string::npos);

  on_storage = [&](const MockRequest&) { return MockReply{200, {}, large.content}; };
  EXPECT_ERROR(read(0, 2), "does not send parts");
}

TEST_F(Hub, TheTokenDoesNotFollowARedirectToAnotherPort) {
  settings.token = "secret";
  fetch();
  for (const MockRequest& request : hub.take_requests())
    EXPECT_EQ(request.header("Authorization"), "Bearer secret");
  EXPECT_EQ(storage.take_requests().at(0).text.find("secret"), std::string::npos);
}

TEST_F(Hub, BrokenTransfersContinueWhereTheyStopped) {
  on_storage = [this](const MockRequest& request) {
    MockReply reply = ranged_reply(request, large.content);
    reply.hang_up_after = 1;
    return reply;
  };
  EXPECT_EQ(read_file(fetch().folder / "model.safetensors"), large.content);
  const auto requests = storage.take_requests();
  EXPECT_EQ(requests.size(), 10);
  EXPECT_EQ(requests.back().header("Range"), "bytes=9-");
}

TEST_F(Hub, ABusyServerIsRetriedButNotForEver) {
  on_storage = [](const MockRequest&) { return MockReply{503}; };
  EXPECT_ERROR(fetch(), "HTTP 503");
  EXPECT_EQ(storage.take_requests().size(), 6);
  on_storage = [this, calls = 0](const MockRequest&) mutable {
    return MockReply{++calls < 3 ? 429 : 200, {}, large.content};
  };
  dir.write((repo / "blobs" / large.hash).string() + ".incomplete", "012");  // this server ignores ranges
  EXPECT_EQ(read_file(fetch().folder / "model.safetensors"), large.content);
  EXPECT_EQ(warnings.text, "");
}

TEST_F(Hub, AStoppedDownloadLeavesAFileToContinue) {
  const Path partial = repo / "blobs" / (large.hash + ".incomplete");
  const auto whole =
      std::exchange(on_storage, [this](const MockRequest&) { return MockReply{200, {}, large.content, 4}; });
  settings.should_stop = [&] { return path_exists(partial); };
  EXPECT_THROW(fetch(), DownloadStopped);
  EXPECT_EQ(read_file(partial), "0123");
  settings.should_stop = nullptr;
  storage.take_requests();
  on_storage = whole;
  EXPECT_EQ(read_file(fetch().folder / "model.safetensors"), large.content);
  EXPECT_EQ(storage.take_requests().back().header("Range"), "bytes=4-");
}

TEST_F(Hub, WrongBytesNeverEnterTheCache) {
  hosted["config.json"].content = "[]";
  EXPECT_ERROR(fetch(), "does not match its hash");
  EXPECT_TRUE(list_folder(repo / "blobs").empty());
  hosted["config.json"] = small;
  dir.write((repo / "blobs" / large.hash).string() + ".incomplete", "xxx");
  EXPECT_EQ(read_file(fetch().folder / "model.safetensors"), large.content);
}

TEST_F(Hub, TwoFetchesAtOnceDownloadOnce) {
  auto other = std::async(std::launch::async, [this] { return fetch().folder; });
  const Path folder = fetch().folder;
  EXPECT_EQ(folder, other.get());
  EXPECT_EQ(storage.take_requests().size(), 1);
}

TEST_F(Hub, NamesFromTheServerCannotLeaveTheCache) {
  const std::string sound = std::exchange(commit, "../../x");
  EXPECT_ERROR(fetch(), "no valid commit and hash");
  commit = sound;
  hosted["config.json"].hash = "../../x";
  EXPECT_ERROR(fetch(), "no valid commit and hash");
  EXPECT_TRUE(list_folder(dir.path()).empty());

  hosted = {{"config.json", small},
            {"model.safetensors.index.json",
             {R"({"weight_map":{"a":"../../x.safetensors"}})", "1c04a62e1495ea7148234341c3c97283d2730d3e"}}};
  EXPECT_INPUT_ERROR(fetch(), "same folder");
}

TEST_F(Hub, RedirectsMustEndAndStayOnHttp) {
  hub_always({302, {"Location: /again"}});
  EXPECT_ERROR(fetch(), "in a loop");
  hub_always({302, {"Location: file://" + dir.write("local", "{}").string()}});
  EXPECT_ERROR(fetch(), "not an http or https address");
}

TEST_F(Hub, EachRefusalHasItsOwnMessage) {
  hosted.erase("model.safetensors");
  EXPECT_INPUT_ERROR(fetch(), "does not read pytorch_model.bin");
  std::filesystem::remove_all(repo);
  hub_always({401, {"X-Error-Code: GatedRepo"}});
  EXPECT_INPUT_ERROR(fetch(), "is gated");
  hub_always({401});
  EXPECT_INPUT_ERROR(fetch(), "if it is private");
  hub_always({404});
  EXPECT_INPUT_ERROR(fetch(), "not found on the Hub");
  hub_always({404, {"X-Error-Code: RevisionNotFound"}});
  EXPECT_INPUT_ERROR(fetch(HubFiles::config, "v9"), "no branch, tag or commit 'v9'");
  hub_always({0});
  EXPECT_ERROR(fetch(), "cannot reach the Hub");
  hub.take_requests();
  settings.offline = true;
  EXPECT_INPUT_ERROR(fetch(), "HF_HUB_OFFLINE");
  EXPECT_TRUE(hub.take_requests().empty());
  EXPECT_FALSE(path_exists(repo));
}

TEST_F(Hub, ACacheThatAnotherToolFilledWorksWithoutTheNetwork) {
  const Path folder = fetch().folder;
  std::filesystem::remove_all(repo / ".no_exist");
  hub_always({0});
  EXPECT_ERROR(fetch(), "may lack its generation_config.json; to use it as it is, set HF_HUB_OFFLINE=1");
  settings.offline = true;
  EXPECT_EQ(fetch().folder, folder);
  settings.offline = false;

  presume_absent({"generation_config.json", "tokenizer_config.json", "chat_template.jinja"});
  hub.take_requests();
  EXPECT_EQ(fetch().folder, folder);
  EXPECT_TRUE(warnings.mention("using the cached org/name"));
  EXPECT_EQ(hub.take_requests().size(), 1);

  dir.write((repo / "trees" / commit).string() + ".json",
            R"({"format_version": 1, "files": {"config.json": {}}})");
  EXPECT_EQ(fetch().folder, folder);
  EXPECT_TRUE(hub.take_requests().empty());
}

TEST_F(Hub, FetchesEveryFileThatAFolderIsReadFor) {
  const Names names = {"adapter_config.json",
                       "added_tokens.json",
                       "additional_chat_templates/rag.jinja",
                       "additional_chat_templates/tool_use.jinja",
                       "base_fingerprint.json",
                       "base_quantization.json",
                       "chat_options.json",
                       "chat_template.json"};
  for (const std::string& name : names) hosted[name] = small;
  hosted["additional_chat_templates/../../x.jinja"] = small;
  EXPECT_TRUE(path_exists(fetch(HubFiles::config).folder / "base_quantization.json"));
  EXPECT_EQ(list_folder(fetch().folder / "additional_chat_templates"), Names{"tool_use.jinja"});

  std::filesystem::remove_all(repo);
  lists = true;
  const Path folder = fetch().folder;
  for (const std::string& name : names) EXPECT_EQ(read_file(folder / name), "{}");
  EXPECT_EQ(list_folder(repo / "snapshots"), Names{commit});
  hub.take_requests();
  fetch();
  EXPECT_TRUE(hub.take_requests().empty());
}

TEST_F(Hub, ABare404IsAbsenceOnlyIfTheListOfFilesAgrees) {
  hosted["chat_template.jinja"] = small;
  withheld = "chat_template.jinja";
  for (const char* cause : {"says neither", "though it lists that file", "though it lists that file"}) {
    EXPECT_ERROR(fetch(), cause);
    EXPECT_FALSE(path_exists(repo / ".no_exist" / commit / withheld));
    lists = true;
  }
  withheld = "";
  EXPECT_TRUE(path_exists(fetch().folder / "chat_template.jinja"));

  std::filesystem::remove_all(repo);
  mirror = true;
  hosted.erase("config.json");
  EXPECT_EQ(list_folder(fetch(HubFiles::tokenizer).folder), (Names{"chat_template.jinja", "tokenizer.json"}));
  EXPECT_FALSE(path_exists(repo / ".no_exist"));
  hub.take_requests();
  fetch(HubFiles::tokenizer);
  EXPECT_TRUE(hub.take_requests().empty());
}

TEST_F(Hub, AnAbsenceThatWasRecordedWronglyHeals) {
  fetch();
  presume_absent({"chat_template.jinja"});
  hosted["chat_template.jinja"] = {"[]", "0637a088a01e8ddab3bf3fa98dbe804cbde1a0dc"};
  on_hub = [this](const MockRequest& request) {
    return request.method == "GET" ? MockReply{503} : hub_reply(request);
  };
  EXPECT_ERROR(fetch(), "cannot fetch chat_template.jinja");
  on_hub = [this](const MockRequest& request) { return hub_reply(request); };
  EXPECT_EQ(read_file(fetch().folder / "chat_template.jinja"), "[]");
  EXPECT_FALSE(path_exists(repo / ".no_exist" / commit / "chat_template.jinja"));
}

TEST_F(Hub, ASlowHubIsAwaitedIfTheTemplateIsInDoubt) {
  fetch();
  std::filesystem::remove(repo / ".no_exist" / commit / "chat_template.jinja");
  hosted["chat_template.jinja"] = small;
  on_hub = [this, calls = 0](const MockRequest& request) mutable {
    return ++calls < 3 ? MockReply{0} : hub_reply(request);
  };
  EXPECT_TRUE(path_exists(fetch().folder / "chat_template.jinja"));
}

TEST_F(Hub, ALinkThatLeadsNowhereIsMendedOrRefused) {
  hosted["chat_template.jinja"] = {"[]", "0637a088a01e8ddab3bf3fa98dbe804cbde1a0dc"};
  std::filesystem::remove(std::filesystem::canonical(fetch().folder / "chat_template.jinja"));
  settings.offline = true;
  EXPECT_INPUT_ERROR(fetch(), "chat_template.jinja of org/name@main is not in the cache");
  settings.offline = false;
  const auto sound = on_hub;
  hub_always({0});
  EXPECT_ERROR(fetch(), "cannot reach the Hub");
  on_hub = sound;
  EXPECT_EQ(read_file(fetch().folder / "chat_template.jinja"), "[]");
}

TEST_F(Hub, ARateLimitIsWaitedOut) {
  const Stopwatch watch;
  on_hub = [&](const MockRequest& request) {
    return watch.seconds() < 0.9 ? MockReply{429, {R"(RateLimit: "resolvers"; r=0; t=0)"}}
                                 : hub_reply(request);
  };
  EXPECT_EQ(fetch(HubFiles::config).commit, commit);
  EXPECT_LE(hub.take_requests().size(), 5);
}

TEST_F(Hub, AnExpiredTokenIsNamed) {
  settings.token = "secret";
  hub_always({401, {R"(X-Error-Message: User Access Token "laptop" is expired)"}});
  EXPECT_INPUT_ERROR(fetch(), R"(refused your token for org/name (User Access Token "laptop" is expired))");
}

TEST_F(Hub, ACacheWithoutFlockIsLockedByMarkers) {
  const Path locks = dir / ".locks/models--org--name";
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  dir.write((locks / "refs.lock.soft").string(),
            fmt::format("2147483647\n{}\n", host.data()));  // no such process
  const Path held = dir.write((locks / (large.hash + ".lock.soft")).string(), "1\nanother-host\n");
  file_system_has_locks = false;
  auto waiting = std::async(std::launch::async, [this] { return fetch().folder; });
  EXPECT_EQ(waiting.wait_for(std::chrono::milliseconds(400)), std::future_status::timeout);
  EXPECT_TRUE(storage.take_requests().empty());
  std::filesystem::remove(held);
  EXPECT_EQ(read_file(waiting.get() / "model.safetensors"), large.content);
  file_system_has_locks = true;
  for (const std::string& name : list_folder(locks)) EXPECT_TRUE(name.ends_with(".lock")) << name;
}

TEST_F(Hub, ACachedRevisionMovesOnlyIfItsCommitIsGone) {
  const std::string first = fetch(HubFiles::config).commit;
  commit.assign(40, 'd');
  EXPECT_EQ(fetch(HubFiles::tokenizer).commit, first);
  on_hub = [&](const MockRequest& request) {
    const bool gone = request.path.find(first) != std::string::npos;
    return gone ? MockReply{404, {"X-Error-Code: RevisionNotFound"}} : hub_reply(request);
  };
  EXPECT_EQ(fetch().commit, commit);
}

TEST_F(Hub, AnHttpProxyIsUsed) {
  ::setenv("no_proxy", "localhost", 1);
  settings.endpoint = storage.url();
  settings.http_proxy = hub.url();
  fetch(HubFiles::config);
  EXPECT_TRUE(hub.take_requests().at(0).path.starts_with(storage.url()));
}

}  // namespace
}  // namespace shoal
