#include "shoal/comm/launch/tls.h"

#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>

#include <algorithm>

namespace shoal {
namespace {

constexpr size_t kRandomKeyBytes = 32;
// Several records to a system call.
constexpr long kTlsBufferBytes = 128 << 10;
// One AES-GCM key is good for a few hundred gigabytes, and OpenSSL does not change it by itself.
constexpr size_t kBytesPerKey = size_t{64} << 20;
constexpr size_t kMostCallers = 256;

unsigned int copy_key(SSL* tls, const char* /*identity*/, unsigned char* key, unsigned int room) {
  const auto* bytes = static_cast<const std::string*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(tls)));
  return bytes->copy(reinterpret_cast<char*>(key), room);
}

unsigned int offer_key(SSL* tls, const char* /*hint*/, char* identity, unsigned int identity_room,
                       unsigned char* key, unsigned int room) {
  identity[std::string_view("shoal").copy(identity, identity_room)] = '\0';
  return copy_key(tls, identity, key, room);
}

// As the one who is called sees it, and as versions of OpenSSL tell the caller.
bool means_wrong_key(int reason) {
  return reason == SSL_R_BINDER_DOES_NOT_VERIFY || reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER ||
         reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR;
}

}  // namespace

TlsKey::TlsKey(std::string bytes)
    : bytes_(std::make_shared<std::string>(std::move(bytes))),
      context_(SSL_CTX_new(TLS_method()), SSL_CTX_free) {
  SSL_CTX* context = context_.get();
  if (bytes_->empty()) fail("the ranks were given no key");
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 1) {
    fail("OpenSSL does not offer TLS 1.3");
  }
  SSL_CTX_set_app_data(context, bytes_.get());
  SSL_CTX_set_psk_client_callback(context, offer_key);
  SSL_CTX_set_psk_server_callback(context, copy_key);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_default_read_buffer_len(context, kTlsBufferBytes);
}

TlsKey TlsKey::random() {
  std::string bytes(kRandomKeyBytes, '\0');
  if (RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), kRandomKeyBytes) != 1)
    fail("OpenSSL could not draw random bytes");
  return TlsKey(std::move(bytes));
}

TlsSocket::TlsSocket(Socket socket, TlsKey key, bool is_caller)
    : socket_(std::move(socket)), key_(std::move(key)), tls_(SSL_new(key_.context_.get()), SSL_free) {
  if (!tls_ || SSL_set_fd(tls_.get(), socket_.number()) != 1) fail("OpenSSL could not start a connection");
  BIO* buffer = BIO_new(BIO_f_buffer());
  if (buffer == nullptr) throw std::bad_alloc();
  BIO_set_write_buffer_size(buffer, kTlsBufferBytes);
  BIO_up_ref(SSL_get_wbio(tls_.get()));
  SSL_set0_wbio(tls_.get(), BIO_push(buffer, SSL_get_wbio(tls_.get())));
  (is_caller ? SSL_set_connect_state : SSL_set_accept_state)(tls_.get());
}

short TlsSocket::awaited_after(int result) const {
  if (result == 1) return 0;
  const int kind = SSL_get_error(tls_.get(), result);
  if (kind == SSL_ERROR_WANT_READ) return POLLIN;
  if (kind == SSL_ERROR_WANT_WRITE) return POLLOUT;
  const auto error = ERR_get_error();
  ERR_clear_error();
  if (means_wrong_key(ERR_GET_REASON(error))) throw WrongKey("it has another key");
  const char* reason = ERR_reason_error_string(error);
  if (reason == nullptr || ERR_GET_REASON(error) == SSL_R_UNEXPECTED_EOF_WHILE_READING)
    fail("it closed the connection");
  fail("TLS failed: {}", reason);
}

bool TlsSocket::has_shown_key() const { return SSL_session_reused(tls_.get()) == 1; }

short TlsSocket::shake_hands() const {
  ERR_clear_error();
  const short awaited = awaited_after(SSL_do_handshake(tls_.get()));
  if (awaited == 0 && !has_shown_key()) fail("it showed a certificate in place of the key");
  return awaited;
}

template <class Call>
void TlsSocket::complete(const Call& call, Deadline deadline) const {
  ERR_clear_error();
  while (const short awaited = awaited_after(call())) socket_.await(awaited, deadline);
}

std::unique_ptr<TlsSocket> TlsSocket::call(Socket socket, const TlsKey& key, Deadline deadline) {
  std::unique_ptr<TlsSocket> called(new TlsSocket(std::move(socket), key, true));
  while (const short awaited = called->shake_hands()) called->socket_.await(awaited, deadline);
  return called;
}

void TlsSocket::write(std::string_view bytes, Deadline deadline) const {
  if (bytes.empty()) return;
  if (bytes_under_key_ >= kBytesPerKey) {
    if (SSL_key_update(tls_.get(), SSL_KEY_UPDATE_NOT_REQUESTED) != 1)
      fail("OpenSSL could not change its key");
    bytes_under_key_ = 0;
  }
  size_t written = 0;
  complete([&] { return SSL_write_ex(tls_.get(), bytes.data(), bytes.size(), &written); }, deadline);
  bytes_under_key_ += written;
  for (BIO* buffer = SSL_get_wbio(tls_.get()); BIO_flush(buffer) != 1;) {
    if (!BIO_should_retry(buffer)) fail("it closed the connection");
    socket_.await(POLLOUT, deadline);
  }
}

void TlsSocket::read_into(std::span<char> bytes, Deadline deadline) const {
  for (size_t got = 0; !bytes.empty(); bytes = bytes.subspan(got))
    complete([&] { return SSL_read_ex(tls_.get(), bytes.data(), bytes.size(), &got); }, deadline);
}

std::unique_ptr<TlsSocket> TlsDoor::admit(Deadline deadline) {
  while (!has_passed(deadline)) {
    std::erase_if(callers_, [](const Caller& caller) { return !caller.socket; });
    std::vector<pollfd> watched;
    watched.reserve(callers_.size() + 1);
    for (const Caller& caller : callers_)
      watched.push_back({caller.socket->plain().number(), caller.awaited});
    watched.push_back({listener_.number(), POLLIN});
    if (!poll_until(watched, deadline)) break;
    for (size_t i = 0; i < callers_.size(); ++i) {
      if (watched[i].revents == 0) continue;
      if (std::unique_ptr<TlsSocket> admitted = hear(callers_[i])) return admitted;
    }
    if (watched.back().revents != 0) take_call();
  }
  return nullptr;
}

void TlsDoor::take_call() {
  std::erase_if(callers_, [](const Caller& caller) { return !caller.socket; });
  if (callers_.size() >= kMostCallers) make_room();
  std::optional<Socket> socket;
  try {
    socket = listener_.accept_one();
  } catch (const Error&) {
    if (callers_.empty()) throw;
    make_room();
  }
  if (!socket) return;
  std::string address = socket->peer_address();
  callers_.push_back({std::unique_ptr<TlsSocket>(new TlsSocket(std::move(*socket), key_, false)),
                      std::move(address), POLLIN});
}

// A rank's first message shows the key, so it outlasts any number of strangers. If not, it calls again.
void TlsDoor::make_room() {
  const auto stranger =
      std::ranges::find_if(callers_, [](const Caller& caller) { return !caller.socket->has_shown_key(); });
  callers_.erase(stranger != callers_.end() ? stranger : callers_.begin());
}

std::unique_ptr<TlsSocket> TlsDoor::hear(Caller& caller) {
  try {
    caller.awaited = caller.socket->shake_hands();
    return caller.awaited == 0 ? std::move(caller.socket) : nullptr;
  } catch (const WrongKey&) {
    if (first_refused_.empty()) first_refused_ = caller.address;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is no rank
  }
  caller.socket.reset();
  return nullptr;
}

}  // namespace shoal
