#include "shoal/cluster/discovery.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <optional>
#include <set>

#include "shoal/base/error.h"
#include "shoal/base/stopwatch.h"
#include "shoal/base/system.h"
#include "shoal/cluster/crypto.h"

namespace shoal::cluster {
namespace {

// Questions and answers are of one size, so a node cannot be used to multiply traffic. Every version keeps
// this form: versions are compared later, over TLS.
struct Datagram {
  using Kind = std::array<char, 6>;
  static constexpr Kind kQuestion = {'s', 'h', 'o', 'a', 'l', '?'};
  static constexpr Kind kAnswer = {'s', 'h', 'o', 'a', 'l', '!'};

  Kind kind{};
  uint16_t port = 0;  // in network order, like the host
  uint32_t host = 0;  // 0 for the one that the answer comes from
  std::array<char, 16> nonce{};
  std::array<char, kDigestBytes> signature{};

  std::string signature_by(const ClusterKey& key) const {
    return key.signature({reinterpret_cast<const char*>(this), offsetof(Datagram, signature)});
  }
  void sign(const ClusterKey& key) { signature_by(key).copy(signature.data(), signature.size()); }
  bool is_signed_by(const ClusterKey& key) const {
    return are_same_secret(signature_by(key), {signature.data(), signature.size()});
  }
};
static_assert(sizeof(Datagram) == 60, "there is no padding");

sockaddr_in socket_address(uint32_t host, int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {host}};
}

std::string dotted(uint32_t host) {
  std::array<char, INET_ADDRSTRLEN> text{};
  ::inet_ntop(AF_INET, &host, text.data(), text.size());
  return text.data();
}

class UdpSocket {
 public:
  // Several nodes on one machine share the port, and each gets every broadcast.
  UdpSocket(uint32_t host, int port) : descriptor_(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
    const int on = 1;
    ::setsockopt(descriptor_.number(), SOL_SOCKET, port == 0 ? SO_BROADCAST : SO_REUSEADDR, &on, sizeof(on));
    const sockaddr_in address = socket_address(host, port);
    if (::bind(descriptor_.number(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0)
      fail("cannot open UDP port {} for finding nodes ({}); use --peers instead", port, std::strerror(errno));
  }

  // An interface that cannot send just finds nobody.
  void send(const Datagram& datagram, const sockaddr_in& to) const {
    ::sendto(descriptor_.number(), &datagram, sizeof(datagram), MSG_DONTWAIT,
             reinterpret_cast<const sockaddr*>(&to), sizeof(to));
  }

  std::optional<Datagram> receive(const Datagram::Kind& kind, sockaddr_in& from,
                                  int wait_milliseconds) const {
    pollfd readable{descriptor_.number(), POLLIN, 0};
    if (::poll(&readable, 1, wait_milliseconds) <= 0) return std::nullopt;
    Datagram datagram;
    socklen_t from_size = sizeof(from);
    const ssize_t size = ::recvfrom(descriptor_.number(), &datagram, sizeof(datagram),
                                    MSG_DONTWAIT | MSG_TRUNC, reinterpret_cast<sockaddr*>(&from), &from_size);
    return size == sizeof(datagram) && datagram.kind == kind ? std::optional(datagram) : std::nullopt;
  }

 private:
  Descriptor descriptor_;
};

}  // namespace

Announcer::Announcer(const ClusterKey& key, const Address& listening) {
  uint32_t host = 0;
  if (!listening.is_wildcard() && ::inet_pton(AF_INET, listening.host.c_str(), &host) != 1)
    fail_input("a node on an IPv6 address cannot be announced; add --peers");
  UdpSocket socket(listening.is_loopback() ? ::inet_addr("127.255.255.255") : 0, kNodePort);
  thread_ = std::jthread(
      [key, host, port = listening.port, socket = std::move(socket)](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          sockaddr_in seeker{};
          const std::optional<Datagram> question = socket.receive(Datagram::kQuestion, seeker, 200);
          if (!question) continue;
          // A seeker with another key learns only that it has another key.
          Datagram answer{.kind = Datagram::kAnswer, .nonce = question->nonce};
          if (question->is_signed_by(key)) {
            answer.port = htons(port);
            answer.host = host;
            answer.sign(key);
          }
          socket.send(answer, seeker);
        }
      });
}

Sightings seek_nodes(const ClusterKey& key) {
  // Wi-Fi drops broadcasts, and holds them back for a station that sleeps.
  constexpr int kRounds = 3;
  constexpr double kRoundSeconds = 0.17;
  const UdpSocket socket(0, 0);
  Datagram question{.kind = Datagram::kQuestion};
  secure_random_bytes(question.nonce.size()).copy(question.nonce.data(), question.nonce.size());
  question.sign(key);
  std::set<Address> nodes;
  std::set<std::string> strangers;
  for (int round = 0; round < kRounds; ++round) {
    for (const Interface& interface : local_interfaces())
      socket.send(question, socket_address(interface.broadcast, kNodePort));
    for (const Stopwatch watch; watch.seconds() < kRoundSeconds;) {
      sockaddr_in from{};
      const std::optional<Datagram> answer = socket.receive(Datagram::kAnswer, from, 20);
      if (!answer || answer->nonce != question.nonce) continue;
      if (answer->is_signed_by(key)) {
        nodes.insert({dotted(answer->host != 0 ? answer->host : from.sin_addr.s_addr), ntohs(answer->port)});
      } else {
        strangers.insert(dotted(from.sin_addr.s_addr));
      }
    }
  }
  return {{nodes.begin(), nodes.end()}, {strangers.begin(), strangers.end()}};
}

}  // namespace shoal::cluster
