// The one secret that admits a machine to a cluster.
#pragma once

#include <string>
#include <string_view>

#include "shoal/base/files.h"
#include "shoal/base/reporter.h"
#include "shoal/cluster/rpc.h"

namespace shoal::cluster {

// The text in `key_file` if that is not empty, else SHOAL_CLUSTER_KEY, else the text in shoal/cluster.key of
// the user's configuration folder, which is made on first use. Warns of a secret that could be guessed, and
// of a file that others can read. Throws InputError for a missing or empty one.
std::string find_cluster_secret(const Path& key_file, Reporter& reporter);

// A rough lower bound on the bits that guessing takes: repeats and runs such as "1234" count for nothing,
// and lower-case letters as much as they do in words.
double guessing_bits(std::string_view secret);

// The folder that an XDG variable names, or else `in_home` under the home folder.
Path user_folder(const char* variable, std::string_view in_home);

// What is derived from the secret, a key for each use.
class ClusterKey {
 public:
  explicit ClusterKey(std::string_view secret);

  TlsIdentity tls_identity() const;
  // kDigestBytes long.
  std::string signature(std::string_view message) const;

 private:
  std::string root_;
};

}  // namespace shoal::cluster
