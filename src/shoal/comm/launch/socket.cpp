#include "shoal/comm/launch/socket.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "shoal/base/error.h"
#include "shoal/comm/wire.h"

namespace shoal {
namespace {

constexpr double kConnectSeconds = 2;
constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

struct Endpoint {
  sockaddr_storage storage{};
  socklen_t size = sizeof(sockaddr_storage);

  sockaddr* address() { return reinterpret_cast<sockaddr*>(&storage); }

  // An IPv4 address stays one, though a socket for both families took the call.
  std::pair<std::string, std::string> host_and_port() {
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{};
    getnameinfo(address(), size, host.data(), host.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
    constexpr std::string_view kMapped = "::ffff:";
    const std::string_view text = host.data();
    return {std::string(text.substr(text.starts_with(kMapped) ? kMapped.size() : 0)), port.data()};
  }
};

std::pair<std::string, std::string> end_of(int descriptor, decltype(getsockname) ask) {
  Endpoint end;
  ask(descriptor, end.address(), &end.size);
  return end.host_and_port();
}

std::vector<Endpoint> resolve(const std::vector<std::string>& hosts, uint16_t port) {
  std::vector<Endpoint> endpoints;
  for (const std::string& host : hosts) {
    const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) continue;
    for (const addrinfo* next = found; next != nullptr; next = next->ai_next) {
      Endpoint& endpoint = endpoints.emplace_back();
      std::memcpy(&endpoint.storage, next->ai_addr, next->ai_addrlen);
      endpoint.size = next->ai_addrlen;
    }
    freeaddrinfo(found);
  }
  return endpoints;
}

uint32_t ipv4_of(const sockaddr* address) {
  return reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr;
}

void set_option(int descriptor, int level, int option, int value) {
  setsockopt(descriptor, level, option, &value, sizeof value);
}

// On the first of the addresses that this host has. If the socket is not open, errno says why.
Socket listen_on_first(const std::vector<std::string>& addresses, uint16_t port) {
  int error = EADDRNOTAVAIL;
  for (Endpoint& endpoint : resolve(addresses, port)) {
    const int descriptor = socket(endpoint.storage.ss_family, SOCK_STREAM | kSocketFlags, 0);
    Socket listener(descriptor);
    set_option(descriptor, SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(descriptor, endpoint.address(), endpoint.size) == 0 && listen(descriptor, SOMAXCONN) == 0)
      return listener;
    error = errno;
    if (error == EADDRINUSE) break;
  }
  errno = error;
  return Socket();
}

}  // namespace

bool poll_until(std::span<pollfd> watched, Deadline deadline) {
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Deadline::clock::now());
    const int wait = static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT32_MAX));
    if (poll(watched.data(), watched.size(), wait) > 0) return true;
    if (has_passed(deadline)) return false;
  }
}

bool is_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

std::vector<Interface> local_interfaces() {
  ifaddrs* found = nullptr;
  if (::getifaddrs(&found) != 0) return {};
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = found; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET ||
        (entry->ifa_flags & IFF_UP) == 0)
      continue;
    Endpoint endpoint;
    std::memcpy(&endpoint.storage, entry->ifa_addr, sizeof(sockaddr_in));
    // An address that was set by hand often has no broadcast address, but its subnet's last one works.
    interfaces.push_back(
        {endpoint.host_and_port().first, ipv4_of(entry->ifa_addr) | ~ipv4_of(entry->ifa_netmask)});
  }
  ::freeifaddrs(found);
  return interfaces;
}

std::vector<std::string> addresses_of(const std::string& host) {
  std::vector<std::string> addresses;
  for (Endpoint& endpoint : resolve({host}, 0)) {
    std::string address = endpoint.host_and_port().first;
    if (std::ranges::count(addresses, address) == 0) addresses.push_back(std::move(address));
  }
  return addresses;
}

std::string address_of_interface(const std::string& name) {
  ifaddrs* found = nullptr;
  if (::getifaddrs(&found) != 0) return "";
  std::string address;
  for (const ifaddrs* entry = found; entry != nullptr && address.empty(); entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_name != name) continue;
    const int family = entry->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    Endpoint endpoint;
    std::memcpy(&endpoint.storage, entry->ifa_addr,
                family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
    address = endpoint.host_and_port().first;
  }
  ::freeifaddrs(found);
  return address;
}

std::string ByteStream::read(size_t count, Deadline deadline) const {
  std::string bytes(count, '\0');
  read_into(bytes, deadline);
  return bytes;
}

void ByteStream::write_sized(std::string_view bytes, Deadline deadline) const {
  write(WireWriter().put(bytes).take(), deadline);
}

std::string ByteStream::read_sized(size_t most, Deadline deadline) const {
  const auto count = WireReader(read(sizeof(uint64_t), deadline)).get<uint64_t>();
  if (count > most) fail("it speaks another protocol");
  return read(count, deadline);
}

Socket Socket::listen_as(const std::vector<std::string>& hosts, uint16_t port) {
  const bool is_local = !hosts.empty() && std::ranges::all_of(hosts, is_loopback);
  const std::vector<std::string> addresses = is_local ? hosts : std::vector<std::string>{"::", "0.0.0.0"};
  if (Socket listener = listen_on_first(addresses, port)) return listener;
  fail_input("rank 0 cannot listen on port {}: {}; set MASTER_PORT to a free one", port,
             std::strerror(errno));
}

Socket Socket::listen_on(const std::string& address) {
  if (Socket listener = listen_on_first({address}, 0)) return listener;
  fail("cannot listen on {}: {}; GLOO_SOCKET_IFNAME picks another interface", address, std::strerror(errno));
}

std::optional<Socket> Socket::connect_to_any(const std::vector<std::string>& hosts, uint16_t port) {
  std::vector<Socket> sockets;
  std::vector<pollfd> watched;
  for (Endpoint& endpoint : resolve(hosts, port)) {
    Socket attempt(socket(endpoint.storage.ss_family, SOCK_STREAM | kSocketFlags, 0));
    if (connect(attempt.descriptor_.number(), endpoint.address(), endpoint.size) != 0 && errno != EINPROGRESS)
      continue;
    watched.push_back({attempt.descriptor_.number(), POLLOUT});
    sockets.push_back(std::move(attempt));
  }
  const Deadline deadline = deadline_in(kConnectSeconds);
  for (size_t pending = watched.size(); pending > 0 && poll_until(watched, deadline);) {
    for (size_t i = 0; i < watched.size(); ++i) {
      const int descriptor = watched[i].fd;
      if (watched[i].revents == 0) continue;
      // A call to a local port where nobody listens yet can be answered by the caller itself.
      if (watched[i].revents == POLLOUT &&
          end_of(descriptor, getsockname) != end_of(descriptor, getpeername)) {
        set_option(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
        return std::move(sockets[i]);
      }
      watched[i].fd = -1;
      --pending;
    }
  }
  return std::nullopt;
}

void Socket::await(short event, Deadline deadline) const {
  pollfd watched{number(), event};
  if (!poll_until({&watched, 1}, deadline)) fail("it did not answer in time");
}

std::optional<Socket> Socket::accept_one() const {
  if (Socket caller(accept4(number(), nullptr, nullptr, kSocketFlags)); caller) {
    set_option(caller.number(), IPPROTO_TCP, TCP_NODELAY, 1);
    return caller;
  }
  if (errno == EMFILE || errno == ENFILE) fail("too many open files for the ranks; raise `ulimit -n`");
  return std::nullopt;
}

void Socket::write(std::string_view bytes, Deadline deadline) const {
  while (!bytes.empty()) {
    const ssize_t sent = send(number(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && errno != EINTR && errno != EAGAIN) fail("{}", std::strerror(errno));
    bytes.remove_prefix(std::max<ssize_t>(sent, 0));
    if (!bytes.empty()) await(POLLOUT, deadline);
  }
}

void Socket::read_into(std::span<char> bytes, Deadline deadline) const {
  while (!bytes.empty()) {
    const ssize_t got = recv(number(), bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (got == 0) fail("it closed the connection");
    if (got < 0 && errno != EINTR && errno != EAGAIN) fail("{}", std::strerror(errno));
    bytes = bytes.subspan(std::max<ssize_t>(got, 0));
    if (!bytes.empty()) await(POLLIN, deadline);
  }
}

void Socket::shut_down() const { shutdown(number(), SHUT_RDWR); }

std::string Socket::own_address() const { return end_of(descriptor_.number(), getsockname).first; }

std::string Socket::peer_address() const { return end_of(descriptor_.number(), getpeername).first; }

uint16_t Socket::own_port() const { return std::stoi(end_of(descriptor_.number(), getsockname).second); }

}  // namespace shoal
