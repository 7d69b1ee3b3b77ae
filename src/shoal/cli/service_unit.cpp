#include "shoal/cli/service_unit.h"

#include <fmt/format.h>

#include <algorithm>

#include "shoal/base/json.h"
#include "shoal/base/reporter.h"
#include "shoal/base/strings.h"
#include "shoal/base/system.h"
#include "shoal/recipe/settings.h"

namespace shoal {
namespace {

// Each names one file or folder, which a service must find from another working folder.
constexpr std::string_view kPathVariables =
    "HOME XDG_CACHE_HOME XDG_CONFIG_HOME HF_HOME HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_TOKEN_PATH "
    "SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE VIRTUAL_ENV CONDA_PREFIX SHOAL_PJRT_PLUGIN "
    "SHOAL_XLA_CACHE";
constexpr std::string_view kOtherVariables =
    "PATH LD_LIBRARY_PATH PYTHONPATH HF_ENDPOINT HF_HUB_OFFLINE TRANSFORMERS_OFFLINE "
    "HF_HUB_DISABLE_IMPLICIT_TOKEN http_proxy HTTP_PROXY https_proxy HTTPS_PROXY all_proxy ALL_PROXY "
    "no_proxy "
    "NO_PROXY SHOAL_ISA SHOAL_XLA_ATTENTION CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER XLA_FLAGS "
    "XLA_CLIENT_MEM_FRACTION LIBTPU_INIT_ARGS";

// As systemd.syntax(7) reads one word. '%' would begin a specifier.
std::string unit_word(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-./=,:").find(static_cast<char>(c)) != std::string::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "\"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (code < ' ' || code > '~') {
      word += fmt::format("\\x{:02x}", code);
      continue;
    }
    if (letter == '"' || letter == '\\') word += '\\';
    word.append(letter == '%' ? 2 : 1, letter);
  }
  return word + "\"";
}

std::string exec_line(const Path& program, const std::vector<std::string>& arguments) {
  // systemd refuses a program with some characters in its path, and reads '$' differently there.
  const bool needs_shell = std::ranges::any_of(program.string(), [](unsigned char c) {
    return std::iscntrl(c) != 0 ||
           std::string_view("\"'\\$*?[").find(static_cast<char>(c)) != std::string::npos;
  });
  std::vector<std::string> words = {program.string()};
  if (needs_shell) words.insert(words.begin(), {"/bin/sh", "-c", R"(exec "$0" "$@")"});
  words.insert(words.end(), arguments.begin(), arguments.end());
  for (std::string& word : words) {
    std::string literal;
    for (const char letter : word) literal.append(letter == '$' ? 2 : 1, letter);
    word = unit_word(literal);
  }
  return fmt::format("{}", fmt::join(words, " "));
}

// Empty if it can be passed on.
std::string_view why_left_out(const std::string& name, const std::string& value) {
  const bool is_address = name == "HF_ENDPOINT" || ascii_lower(name).ends_with("_proxy");
  if (is_address && value.find('@') != std::string::npos) return "it may hold a password";
  return Json::parse(dump_json(value)) == value ? "" : "systemd takes only UTF-8 there";
}

}  // namespace

std::string ServiceUnit::text() const {
  std::string text = fmt::format(
      "{}, which replaces it. Add to it with 'systemctl edit'.\n"
      "[Unit]\nDescription=shoal node\n{}StartLimitIntervalSec=0\n\n[Service]\nExecStart={}\n",
      kUnitHeading, is_system ? "Wants=network-online.target\nAfter=network-online.target\n" : "",
      exec_line(program, arguments));
  for (const auto& [name, value] : environment)
    text += fmt::format("Environment={}\n", unit_word(fmt::format("{}={}", name, value)));
  return text + fmt::format(
                    "UnsetEnvironment=SHOAL_CLUSTER_KEY\nRestart=always\nRestartSec=5\n"
                    "# A node hands its work over before it stops.\nTimeoutStopSec=10min\n"
                    "SuccessExitStatus=143\n\n[Install]\nWantedBy={}\n",
                    is_system ? "multi-user.target" : "default.target");
}

std::vector<std::string> node_arguments(const Recipe& recipe) {
  std::vector<std::string> arguments = {"node"};
  for (const Setting* setting : all_settings()) {
    const bool is_for_now = setting->key == "join" || setting->key == "install_service";
    if ((setting->commands & kNodeCommand) == 0 || is_for_now || setting->get(recipe) == setting->get({}))
      continue;
    const Json value = setting->anchored(setting->get(recipe), ".");
    for (const Json& item : value.is_array() ? value : Json::array({value})) {
      arguments.push_back(fmt::format("{}={}", flag_name(setting->key),
                                      item.is_string() ? item.get<std::string>() : item.dump()));
    }
  }
  return arguments;
}

Pairs node_environment(Reporter& reporter) {
  Pairs environment;
  for (const std::string_view names : {kPathVariables, kOtherVariables}) {
    for (const std::string& name : split_at(names, ' ')) {
      if (std::getenv(name.c_str()) == nullptr) continue;
      std::string value = environment_variable(name.c_str());
      if (names == kPathVariables && !value.empty() && !value.starts_with("~/"))
        value = std::filesystem::absolute(value);
      if (const std::string_view why = why_left_out(name, value); !why.empty()) {
        reporter.warn(fmt::format("the service does not get {}, as {}", name, why));
      } else {
        environment.emplace_back(name, value);
      }
    }
  }
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (environment_variable(name).empty()) continue;
    reporter.warn(
        fmt::format("the service does not get {}, as any user can read a unit; it uses the token that 'hf "
                    "auth login' stores",
                    name));
  }
  return environment;
}

}  // namespace shoal
