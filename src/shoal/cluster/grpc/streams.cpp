// gRPC's core API, which carries raw bytes without generated code, and lets the thread that waits for a
// message be the one that polls its socket.
#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpc/support/log.h>
#if __has_include(<grpc/credentials.h>)
#include <absl/log/globals.h>
#include <grpc/credentials.h>
#endif

#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>
#include <utility>

#include "shoal/cluster/rpc.h"

namespace shoal::cluster {
namespace {

constexpr const char* kMethod = "/shoal.Node/Talk";

gpr_timespec never() { return gpr_inf_future(GPR_CLOCK_MONOTONIC); }

gpr_timespec after(int milliseconds) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(milliseconds, GPR_TIMESPAN));
}

std::string_view view_of(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

grpc_arg argument(const char* key, int value) {
  return {GRPC_ARG_INTEGER, const_cast<char*>(key), {.integer = value}};
}

grpc_arg argument(const char* key, const char* value) {
  return {GRPC_ARG_STRING, const_cast<char*>(key), {.string = const_cast<char*>(value)}};
}

// Where operations complete. Each is waited for by its tag.
class Completions {
 public:
  Completions() = default;
  Completions(const Completions&) = delete;
  Completions& operator=(const Completions&) = delete;
  ~Completions() {
    grpc_completion_queue_shutdown(queue_);
    grpc_completion_queue_destroy(queue_);
  }

  grpc_completion_queue* queue() const { return queue_; }
  grpc_event wait(void* tag, gpr_timespec deadline = never()) const {
    return grpc_completion_queue_pluck(queue_, tag, deadline, nullptr);
  }

 private:
  grpc_completion_queue* queue_ = grpc_completion_queue_create_for_pluck(nullptr);
};

class GrpcStream final : public RpcStream {
 public:
  // Takes over the call, and at a client its channel.
  GrpcStream(std::unique_ptr<Completions> completions, grpc_call* call, grpc_channel* channel)
      : completions_(std::move(completions)), call_(call), channel_(channel) {
    std::array<grpc_op, 3> operations{};
    operations[0].op = GRPC_OP_SEND_INITIAL_METADATA;
    if (channel == nullptr) {
      operations[1].op = GRPC_OP_RECV_CLOSE_ON_SERVER;
      operations[1].data.recv_close_on_server.cancelled = &was_cancelled_;
    } else {
      operations[1].op = GRPC_OP_RECV_INITIAL_METADATA;
      operations[1].data.recv_initial_metadata.recv_initial_metadata = &headers_;
      operations[2].op = GRPC_OP_RECV_STATUS_ON_CLIENT;
      operations[2].data.recv_status_on_client = {&trailers_, &status_, &details_, nullptr};
    }
    is_open_ = start(std::span(operations).first(channel == nullptr ? 2 : 3), &is_open_);
  }

  ~GrpcStream() override {
    end();
    if (is_reading_) completions_->wait(&is_reading_);
    grpc_byte_buffer_destroy(incoming_);
    grpc_slice_unref(details_);
    grpc_metadata_array_destroy(&headers_);
    grpc_metadata_array_destroy(&trailers_);
    grpc_call_unref(call_);
    if (channel_ != nullptr) grpc_channel_destroy(channel_);
  }

  bool write(std::string_view head, std::string_view body) override {
    grpc_slice slice = grpc_slice_malloc(head.size() + body.size());
    std::ranges::copy(body,
                      std::ranges::copy(head, reinterpret_cast<char*>(GRPC_SLICE_START_PTR(slice))).out);
    grpc_op operation{.op = GRPC_OP_SEND_MESSAGE};
    operation.data.send_message.send_message = grpc_raw_byte_buffer_create(&slice, 1);
    grpc_slice_unref(slice);
    const bool is_sent = start({&operation, 1}, &operation) && completions_->wait(&operation).success != 0;
    grpc_byte_buffer_destroy(operation.data.send_message.send_message);
    return is_sent;
  }

  Read read(std::string& bytes, int wait_milliseconds) override {
    if (!is_reading_) {
      grpc_op operation{.op = GRPC_OP_RECV_MESSAGE};
      operation.data.recv_message.recv_message = &incoming_;
      is_reading_ = start({&operation, 1}, &is_reading_);
    }
    if (is_reading_ && completions_->wait(&is_reading_, after(wait_milliseconds)).type == GRPC_QUEUE_TIMEOUT)
      return Read::nothing_yet;
    is_reading_ = false;
    grpc_byte_buffer_reader reader;
    if (incoming_ == nullptr || grpc_byte_buffer_reader_init(&reader, incoming_) == 0) {
      end();
      bytes = view_of(details_);
      return Read::ended;
    }
    bytes.clear();
    for (grpc_slice* slice = nullptr; grpc_byte_buffer_reader_peek(&reader, &slice) != 0;)
      bytes += view_of(*slice);
    grpc_byte_buffer_reader_destroy(&reader);
    grpc_byte_buffer_destroy(std::exchange(incoming_, nullptr));
    return Read::message;
  }

  void cancel() override { grpc_call_cancel(call_, nullptr); }

 private:
  bool start(std::span<const grpc_op> operations, void* tag) {
    return grpc_call_start_batch(call_, operations.data(), operations.size(), tag, nullptr) == GRPC_CALL_OK;
  }

  void end() {
    cancel();
    if (std::exchange(is_open_, false)) completions_->wait(&is_open_);
  }

  std::unique_ptr<Completions> completions_;
  grpc_call* call_;
  grpc_channel* channel_;
  bool is_open_ = false;
  bool is_reading_ = false;
  grpc_byte_buffer* incoming_ = nullptr;
  grpc_metadata_array headers_{};
  grpc_metadata_array trailers_{};
  grpc_status_code status_ = GRPC_STATUS_OK;
  grpc_slice details_ = grpc_empty_slice();
  int was_cancelled_ = 0;
};

class GrpcListener final : public RpcListener {
 public:
  GrpcListener(const std::string& address, const TlsIdentity& identity) {
    // With SO_REUSEPORT a second node would silently share the port of the first.
    grpc_arg exclusive = argument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    const grpc_channel_args arguments{1, &exclusive};
    server_ = grpc_server_create(&arguments, nullptr);
    grpc_server_register_completion_queue(server_, arrivals_.queue(), nullptr);
    grpc_ssl_pem_key_cert_pair pair{identity.private_key.c_str(), identity.certificate.c_str()};
    grpc_server_credentials* credentials = grpc_ssl_server_credentials_create_ex(
        identity.authority.c_str(), &pair, 1, GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY,
        nullptr);
    port_ = grpc_server_add_http2_port(server_, address.c_str(), credentials);
    grpc_server_credentials_release(credentials);
    grpc_server_start(server_);
  }

  ~GrpcListener() override {
    grpc_server_shutdown_and_notify(server_, arrivals_.queue(), server_);
    grpc_server_cancel_all_calls(server_);
    if (next_) take_call(arrivals_.wait(this));
    arrivals_.wait(server_);
    grpc_server_destroy(server_);
  }

  int port() const override { return port_; }

  std::unique_ptr<RpcStream> accept(int wait_milliseconds) override {
    if (!next_) {
      next_ = std::make_unique<Completions>();
      grpc_call_details_init(&details_);
      grpc_metadata_array_init(&headers_);
      grpc_server_request_call(server_, &call_, &details_, &headers_, next_->queue(), arrivals_.queue(),
                               this);
    }
    const grpc_event event = arrivals_.wait(this, after(wait_milliseconds));
    return event.type == GRPC_QUEUE_TIMEOUT ? nullptr : take_call(event);
  }

 private:
  std::unique_ptr<RpcStream> take_call(const grpc_event& event) {
    grpc_call_details_destroy(&details_);
    grpc_metadata_array_destroy(&headers_);
    std::unique_ptr<Completions> completions = std::move(next_);
    if (event.success == 0) return nullptr;
    return std::make_unique<GrpcStream>(std::move(completions), call_, nullptr);
  }

  Completions arrivals_;
  grpc_server* server_;
  int port_;
  std::unique_ptr<Completions> next_;  // present while a call has been asked for
  grpc_call* call_ = nullptr;
  grpc_call_details details_{};
  grpc_metadata_array headers_{};
};

class Grpc final : public Rpc {
 public:
  explicit Grpc(TlsIdentity identity) : identity_(std::move(identity)) {
    // Failures are reported by the streams, in words for users.
    if (std::getenv("GRPC_VERBOSITY") == nullptr) {
#if __has_include(<grpc/credentials.h>)  // these versions log through Abseil
      absl::SetMinLogLevel(absl::LogSeverityAtLeast::kInfinity);
#else
      gpr_set_log_verbosity(static_cast<gpr_log_severity>(GPR_LOG_SEVERITY_ERROR + 1));
#endif
    }
    // Never shut down: that happens on a thread of gRPC's own, which would race with the process's exit.
    grpc_init();
  }

  std::unique_ptr<RpcStream> dial(const std::string& address) const override {
    std::array settings = {argument(GRPC_SSL_TARGET_NAME_OVERRIDE_ARG, TlsIdentity::kName),
                           argument(GRPC_ARG_ENABLE_HTTP_PROXY, 0), argument(GRPC_ARG_ENABLE_RETRIES, 0),
                           argument(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1)};
    const grpc_channel_args arguments{settings.size(), settings.data()};
    grpc_ssl_pem_key_cert_pair pair{identity_.private_key.c_str(), identity_.certificate.c_str()};
    grpc_channel_credentials* credentials =
        grpc_ssl_credentials_create(identity_.authority.c_str(), &pair, nullptr, nullptr);
    const std::string target = (address.starts_with('[') ? "ipv6:" : "ipv4:") + address;
    grpc_channel* channel = grpc_channel_create(target.c_str(), credentials, &arguments);
    grpc_channel_credentials_release(credentials);
    auto completions = std::make_unique<Completions>();
    grpc_call* call =
        grpc_channel_create_call(channel, nullptr, GRPC_PROPAGATE_DEFAULTS, completions->queue(),
                                 grpc_slice_from_static_string(kMethod), nullptr, never(), nullptr);
    return std::make_unique<GrpcStream>(std::move(completions), call, channel);
  }

  std::unique_ptr<RpcListener> listen(const std::string& address) const override {
    auto listener = std::make_unique<GrpcListener>(address, identity_);
    return listener->port() > 0 ? std::move(listener) : nullptr;
  }

 private:
  TlsIdentity identity_;
};

}  // namespace

Rpc* shoal_open_rpc_v1(const TlsIdentity& identity) { return new Grpc(identity); }

}  // namespace shoal::cluster
