// Where nodes are.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "shoal/base/files.h"
#include "shoal/comm/launch/socket.h"

namespace shoal::cluster {

// Of a node's TCP port, and of the UDP port on which it is asked to announce itself.
constexpr int kNodePort = 7447;

struct Address {
  std::string host;  // a name or a number, without brackets
  int port = kNodePort;

  // "HOST", "HOST:PORT" or "[IPV6]:PORT". Throws InputError, starting with `where`.
  static Address parse(std::string_view text, std::string_view where);

  std::string text() const;
  bool is_wildcard() const { return host == "0.0.0.0" || host == "::"; }
  bool is_loopback() const { return host.starts_with("127.") || host == "::1"; }
  // In numbers. Empty if the name is unknown.
  std::vector<Address> resolved() const;

  auto operator<=>(const Address&) const = default;
};

// Addresses between commas or white space; # starts a comment. Throws InputError, naming file and line.
std::vector<Address> read_peers_file(const Path& path);

}  // namespace shoal::cluster
