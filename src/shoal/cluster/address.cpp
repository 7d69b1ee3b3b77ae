#include "shoal/cluster/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <sstream>

#include "shoal/base/error.h"

namespace shoal::cluster {
namespace {

std::string numeric_host(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  ::getnameinfo(address, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

uint32_t ipv4_of(const sockaddr* address) {
  return reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr;
}

}  // namespace

Address Address::parse(std::string_view text, std::string_view where) {
  Address address;
  std::string_view host = text;
  bool is_sound = true;
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && (text.find(':') == colon || text[colon - 1] == ']')) {
    host = text.substr(0, colon);
    const auto [end, error] =
        std::from_chars(text.data() + colon + 1, text.data() + text.size(), address.port);
    is_sound = error == std::errc() && end == text.data() + text.size() && address.port >= 0 &&
               address.port <= 65535;
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) || std::string_view(".-_:%").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!is_sound || host.empty() || !std::ranges::all_of(host, is_allowed))
    fail_input("{}: '{}' is not an address; write HOST or HOST:PORT, as in 192.168.1.20:{}", where, text,
               kNodePort);
  address.host = host;
  return address;
}

std::string Address::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

std::vector<Address> Address::resolved() const {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), nullptr, &wanted, &found) != 0) return {};
  std::vector<Address> addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    Address address{numeric_host(entry->ai_addr, entry->ai_addrlen), port};
    if (std::ranges::count(addresses, address) == 0) addresses.push_back(std::move(address));
  }
  ::freeaddrinfo(found);
  return addresses;
}

std::vector<Address> read_peers_file(const Path& path) {
  std::vector<Address> peers;
  std::istringstream lines(read_file(path));
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string where = fmt::format("{}, line {}", path.string(), ++number);
    std::ranges::replace(line, ',', ' ');
    std::istringstream words(line.substr(0, line.find('#')));
    for (std::string word; words >> word;) peers.push_back(Address::parse(word, where));
  }
  return peers;
}

std::vector<Interface> local_interfaces() {
  ifaddrs* found = nullptr;
  if (::getifaddrs(&found) != 0) return {};
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = found; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET ||
        (entry->ifa_flags & IFF_UP) == 0)
      continue;
    // An address that was set by hand often has no broadcast address, but its subnet's last one works.
    interfaces.push_back({numeric_host(entry->ifa_addr, sizeof(sockaddr_in)),
                          ipv4_of(entry->ifa_addr) | ~ipv4_of(entry->ifa_netmask)});
  }
  ::freeifaddrs(found);
  return interfaces;
}

}  // namespace shoal::cluster
