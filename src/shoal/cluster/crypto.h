// The few primitives that a cluster needs, from OpenSSL. Results are raw bytes.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "shoal/cluster/rpc.h"

namespace shoal::cluster {

constexpr size_t kDigestBytes = 32;

std::string secure_random_bytes(size_t count);
std::string hex_of(std::string_view bytes);
std::string hmac_sha256(std::string_view key, std::string_view message);
// In a time that does not depend on where they differ.
bool are_same_secret(std::string_view one, std::string_view other);

// scrypt, which makes each guess at a password cost 16 MB and about a tenth of a second.
std::string stretch_password(std::string_view password);

// A fresh key pair, certified by the authority whose Ed25519 key is `seed` (32 bytes).
TlsIdentity make_tls_identity(std::string_view seed);

class Sha256 {
 public:
  Sha256();
  Sha256& add(std::string_view bytes);
  // Nothing more may be added.
  std::string hex();

 private:
  std::shared_ptr<void> context_;
};

}  // namespace shoal::cluster
