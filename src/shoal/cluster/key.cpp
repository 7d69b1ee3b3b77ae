#include "shoal/cluster/key.h"

#include <pwd.h>
#include <unistd.h>

#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <set>

#include "shoal/base/error.h"
#include "shoal/base/strings.h"
#include "shoal/base/system.h"
#include "shoal/cluster/crypto.h"

namespace shoal::cluster {
namespace {

constexpr std::string_view kMadeKeyPrefix = "shoal-";
constexpr size_t kMadeKeyBytes = 24;
constexpr double kEnoughBits = 72;

bool has_form_of_made_key(std::string_view secret) {
  return secret.starts_with(kMadeKeyPrefix) && secret.size() == kMadeKeyPrefix.size() + 2 * kMadeKeyBytes &&
         secret.find_first_not_of("0123456789abcdef", kMadeKeyPrefix.size()) == std::string_view::npos;
}

// Only its owner can ever read the file, and of two commands that start at once both use the first one's.
void make_key_file(const Path& path, Reporter& reporter) {
  real_file_system().make_folders(path.parent_path());
  const std::string text = fmt::format("{}{}\n", kMadeKeyPrefix, hex_of(secure_random_bytes(kMadeKeyBytes)));
  std::string draft = path.string() + ".XXXXXX";
  const int file = ::mkstemp(draft.data());
  const bool is_made = file >= 0 && ::write(file, text.data(), text.size()) == std::ssize(text) &&
                       ::fsync(file) == 0 && ::link(draft.c_str(), path.c_str()) == 0;
  const int cause = errno;
  ::close(file);
  ::unlink(draft.c_str());
  if (!is_made && cause != EEXIST) fail("cannot write {}: {}", path.string(), std::strerror(cause));
  if (is_made) {
    reporter.info(fmt::format(
        "Made a cluster key in {}. 'shoal node --print-key' shows it; the other machines need the same one.",
        path.string()));
  }
}

std::string read_key_file(const Path& path, Reporter& reporter) {
  using std::filesystem::perms;
  std::string secret(without_blanks(read_file(path)));
  if (secret.empty()) fail_input("{} is empty; it should hold the cluster's key", path.string());
  if ((std::filesystem::status(path).permissions() & perms::others_read) != perms::none)
    reporter.warn(fmt::format("other users can read the cluster key; run: chmod 600 {}", path.string()));
  return secret;
}

std::string read_secret(const Path& key_file, Reporter& reporter) {
  if (!key_file.empty()) return read_key_file(key_file, reporter);
  if (const char* variable = std::getenv("SHOAL_CLUSTER_KEY")) {
    std::string secret(without_blanks(variable));
    if (secret.empty()) fail_input("SHOAL_CLUSTER_KEY is empty; set it to the cluster's key, or unset it");
    return secret;
  }
  const Path own = user_folder("XDG_CONFIG_HOME", ".config") / "shoal" / "cluster.key";
  if (!path_exists(own)) make_key_file(own, reporter);
  return read_key_file(own, reporter);
}

}  // namespace

std::string find_cluster_secret(const Path& key_file, Reporter& reporter) {
  std::string secret = read_secret(key_file, reporter);
  if (guessing_bits(secret) < kEnoughBits) {
    reporter.warn(
        "the cluster key is weak: anyone on this network could guess it, and then read the jobs' data.\n"
        "Without SHOAL_CLUSTER_KEY and --key-file, 'shoal node --print-key' makes a strong one.");
  }
  return secret;
}

double guessing_bits(std::string_view secret) {
  std::set<std::string_view> seen;
  double bits = 0;
  for (size_t i = 0; i < secret.size(); ++i) {
    const bool is_repeat = i >= 2 && !seen.insert(secret.substr(i - 2, 3)).second;
    const bool is_run = i >= 1 && std::abs(secret[i] - secret[i - 1]) <= 1;
    if (is_repeat || is_run) continue;
    const auto character = static_cast<unsigned char>(secret[i]);
    bits += std::isupper(character) ? 4.5 : std::isdigit(character) ? 3.3 : 2;
  }
  return bits;
}

Path user_folder(const char* variable, std::string_view in_home) {
  if (const Path named = environment_variable(variable); !named.empty()) return named;
  if (const Path home = environment_variable("HOME"); !home.empty()) return home / in_home;
  const passwd* user = ::getpwuid(::getuid());
  if (user == nullptr) fail_input("this user has no home folder; set HOME or {}", variable);
  return Path(user->pw_dir) / in_home;
}

ClusterKey::ClusterKey(std::string_view secret)
    : root_(has_form_of_made_key(secret) ? std::string(secret) : stretch_password(secret)) {}

TlsIdentity ClusterKey::tls_identity() const { return make_tls_identity(hmac_sha256(root_, "authority")); }

std::string ClusterKey::signature(std::string_view message) const {
  return hmac_sha256(hmac_sha256(root_, "announcements"), message);
}

}  // namespace shoal::cluster
