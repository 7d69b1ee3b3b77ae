// The boundary to the module that links gRPC. It is loaded when a cluster is first used, so that no other
// command pays for gRPC's fifty libraries or needs them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace shoal::cluster {

// In PEM. Each end shows its certificate and accepts only one that `authority` has signed.
struct TlsIdentity {
  static constexpr const char* kName = "node.shoal";  // in every certificate

  std::string authority;
  std::string certificate;
  std::string private_key;
};

// One call with a stream of messages each way. One thread may read while another writes.
class RpcStream {
 public:
  enum class Read : uint8_t { message, nothing_yet, ended };

  virtual ~RpcStream() = default;
  // Sends the two parts as one message, waiting for room. False once the stream has ended.
  virtual bool write(std::string_view head, std::string_view body) = 0;
  // Replaces `bytes` with the next message, or with gRPC's account of the end.
  virtual Read read(std::string& bytes, int wait_milliseconds) = 0;
  // From any thread: ends the stream at both ends, and wakes a reader and a writer.
  virtual void cancel() = 0;
};

// Must outlive the streams that it gave.
class RpcListener {
 public:
  virtual ~RpcListener() = default;
  virtual int port() const = 0;
  // Null if no call came in time.
  virtual std::unique_ptr<RpcStream> accept(int wait_milliseconds) = 0;
};

// Addresses are numeric: "10.0.0.2:7447" or "[::1]:7447".
class Rpc {
 public:
  virtual ~Rpc() = default;
  // Returns at once, with a connection of its own. Failing to connect ends the stream.
  virtual std::unique_ptr<RpcStream> dial(const std::string& address) const = 0;
  // Null if the address cannot be bound.
  virtual std::unique_ptr<RpcListener> listen(const std::string& address) const = 0;
};

// Loads the module. Throws InputError if this build lacks it.
std::unique_ptr<Rpc> open_rpc(const TlsIdentity& identity);

// The caller owns the result. The name changes whenever these classes do.
extern "C" Rpc* shoal_open_rpc_v1(const TlsIdentity& identity);

}  // namespace shoal::cluster
