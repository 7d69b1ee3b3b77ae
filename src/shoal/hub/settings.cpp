#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "shoal/base/strings.h"
#include "shoal/base/system.h"
#include "shoal/hub/hub.h"

namespace shoal {
namespace {

// The first of the variables that is set and not empty.
std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::string value = environment_variable(name); !value.empty()) return value;
  }
  return "";
}

Path home_folder() {
  if (const std::string home = first_variable({"HOME"}); !home.empty()) return home;
  const passwd* user = ::getpwuid(::getuid());
  return user != nullptr ? user->pw_dir : ".";
}

Path path_variable(std::initializer_list<const char*> names, const Path& fallback = {}) {
  const std::string value = first_variable(names);
  if (value.starts_with("~/")) return home_folder() / value.substr(2);
  return value.empty() ? fallback : Path(value);
}

bool flag_variable(std::initializer_list<const char*> names) {
  const std::string value = ascii_lower(first_variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::string token_from_environment(const Path& hf_home) {
  std::string token = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const Path file = path_variable({"HF_TOKEN_PATH"}, hf_home / "token");
  // In a shared HF_HOME the file may be someone else's.
  if (token.empty() && ::access(file.c_str(), R_OK) == 0) token = read_file(file);
  // It goes into a header line, and is often pasted with a newline.
  std::erase_if(token, [](unsigned char c) { return c <= ' '; });
  return token;
}

// Parts between slashes, each of letters, digits and "-_.+", that cannot lead out of a folder or a URL's
// path.
bool is_hub_path(std::string_view text) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("-_.+/").find(static_cast<char>(c)) != std::string_view::npos;
  };
  const std::string framed = fmt::format("/{}/", text);
  return std::ranges::all_of(text, allowed) && framed.find("//") == std::string::npos &&
         framed.find("/.") == std::string::npos;
}

}  // namespace

std::optional<HubId> parse_hub_id(std::string_view text) {
  const size_t at = text.find('@');
  HubId id{std::string(text.substr(0, at))};
  if (at != std::string_view::npos) id.revision = text.substr(at + 1);
  if (const size_t colon = id.repo.find(':'); colon != std::string::npos) {
    id.gguf_type = id.repo.substr(colon + 1);
    id.repo.resize(colon);
    if (!is_hub_path(id.gguf_type)) return {};
  }
  // The cache writes the slash as "--", so a name cannot contain that.
  const bool repo_ok = is_hub_path(id.repo) && std::ranges::count(id.repo, '/') <= 1 &&
                       id.repo.size() <= 200 && id.repo.find("--") == std::string::npos;
  if (!repo_ok || !is_hub_path(id.revision)) return {};
  return id;
}

HubSettings HubSettings::from_environment() {
  const Path cache_home = path_variable({"XDG_CACHE_HOME"}, home_folder() / ".cache");
  const Path hf_home = path_variable({"HF_HOME"}, cache_home / "huggingface");
  HubSettings settings;
  settings.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hf_home / "hub");
  if (const std::string endpoint = first_variable({"HF_ENDPOINT"}); !endpoint.empty()) {
    settings.endpoint = endpoint.substr(0, endpoint.find_last_not_of('/') + 1);
  }
  if (!flag_variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) settings.token = token_from_environment(hf_home);
  settings.offline = flag_variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
#ifdef SHOAL_ALWAYS_OFFLINE
  settings.offline = true;
#endif
  settings.ca_file = path_variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
  settings.ca_folder = path_variable({"SSL_CERT_DIR"});
  // REQUESTS_CA_BUNDLE may name a folder.
  if (path_exists(settings.ca_file / ".") && !settings.ca_file.empty()) {
    settings.ca_folder = std::exchange(settings.ca_file, {});
  }
  settings.http_proxy = first_variable({"http_proxy", "HTTP_PROXY"});
  return settings;
}

}  // namespace shoal
