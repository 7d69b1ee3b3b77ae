#include "shoal/cluster/crypto.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include "shoal/base/error.h"

namespace shoal::cluster {
namespace {

using KeyPair = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;

unsigned char* octets(std::string& bytes) { return reinterpret_cast<unsigned char*>(bytes.data()); }
const unsigned char* octets(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

void check_openssl(bool has_worked, std::string_view action) {
  if (!has_worked) fail("OpenSSL could not {}", action);
}

template <class Write>
std::string pem_of(const Write& write) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> memory(BIO_new(BIO_s_mem()), BIO_free);
  check_openssl(memory && write(memory.get()) == 1, "write a certificate");
  char* text = nullptr;
  const size_t size = BIO_get_mem_data(memory.get(), &text);
  return {text, size};
}

// Valid at all times, since an old machine's clock may say anything.
std::string certify(const char* name, EVP_PKEY* subject, EVP_PKEY* authority) {
  constexpr const char* kAuthorityName = "shoal cluster";
  const bool is_authority = subject == authority;
  const Certificate certificate(X509_new(), X509_free);
  X509* const x = certificate.get();
  const auto set_name = [](X509_NAME* field, std::string_view text) {
    return X509_NAME_add_entry_by_txt(field, "CN", MBSTRING_ASC, octets(text), static_cast<int>(text.size()),
                                      -1, 0);
  };
  const auto extend = [&](int id, const std::string& value) {
    const std::unique_ptr<X509_EXTENSION, decltype(&X509_EXTENSION_free)> extension(
        X509V3_EXT_conf_nid(nullptr, nullptr, id, value.c_str()), X509_EXTENSION_free);
    return extension && X509_add_ext(x, extension.get(), -1);
  };
  check_openssl(x && X509_set_version(x, 2) &&
                    ASN1_INTEGER_set(X509_get_serialNumber(x), is_authority ? 1 : 2) &&
                    ASN1_TIME_set_string_X509(X509_getm_notBefore(x), "19700101000000Z") &&
                    ASN1_TIME_set_string_X509(X509_getm_notAfter(x), "99991231235959Z") &&
                    set_name(X509_get_subject_name(x), is_authority ? kAuthorityName : name) &&
                    set_name(X509_get_issuer_name(x), kAuthorityName) && X509_set_pubkey(x, subject) &&
                    (is_authority ? extend(NID_basic_constraints, "critical,CA:TRUE")
                                  : extend(NID_subject_alt_name, fmt::format("DNS:{}", name))) &&
                    X509_sign(x, authority, nullptr) > 0,
                "make a certificate");
  return pem_of([&](BIO* into) { return PEM_write_bio_X509(into, x); });
}

}  // namespace

std::string secure_random_bytes(size_t count) {
  std::string bytes(count, 0);
  check_openssl(RAND_bytes(octets(bytes), static_cast<int>(count)) == 1, "draw random bytes");
  return bytes;
}

std::string hex_of(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += fmt::format("{:02x}", byte);
  return text;
}

std::string hmac_sha256(std::string_view key, std::string_view message) {
  std::string digest(kDigestBytes, 0);
  check_openssl(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), octets(message), message.size(),
                     octets(digest), nullptr) != nullptr,
                "sign");
  return digest;
}

bool are_same_secret(std::string_view one, std::string_view other) {
  return one.size() == other.size() && CRYPTO_memcmp(one.data(), other.data(), one.size()) == 0;
}

std::string stretch_password(std::string_view password) {
  // Machines that have never met must agree on the salt.
  constexpr std::string_view kSalt = "shoal cluster key";
  std::string key(kDigestBytes, 0);
  check_openssl(EVP_PBE_scrypt(password.data(), password.size(), octets(kSalt), kSalt.size(), 1 << 14, 8, 5,
                               0, octets(key), key.size()) == 1,
                "derive a key");
  return key;
}

TlsIdentity make_tls_identity(std::string_view seed) {
  const KeyPair authority(EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, octets(seed), seed.size()),
                          EVP_PKEY_free);
  const KeyPair own(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  check_openssl(authority && own, "make a key");
  return {certify(TlsIdentity::kName, authority.get(), authority.get()),
          certify(TlsIdentity::kName, own.get(), authority.get()), pem_of([&](BIO* into) {
            return PEM_write_bio_PrivateKey(into, own.get(), nullptr, nullptr, 0, nullptr, nullptr);
          })};
}

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  check_openssl(context_ && EVP_DigestInit(static_cast<EVP_MD_CTX*>(context_.get()), EVP_sha256()), "hash");
}

Sha256& Sha256::add(std::string_view bytes) {
  check_openssl(EVP_DigestUpdate(static_cast<EVP_MD_CTX*>(context_.get()), bytes.data(), bytes.size()),
                "hash");
  return *this;
}

std::string Sha256::hex() {
  std::string digest(kDigestBytes, 0);
  check_openssl(EVP_DigestFinal(static_cast<EVP_MD_CTX*>(context_.get()), octets(digest), nullptr), "hash");
  return hex_of(digest);
}

}  // namespace shoal::cluster
