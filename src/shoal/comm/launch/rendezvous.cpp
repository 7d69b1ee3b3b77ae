#include "shoal/comm/launch/rendezvous.h"

#include <thread>

#include "shoal/base/wording.h"
#include "shoal/comm/launch/signpost.h"
#include "shoal/comm/wire.h"

namespace shoal {
namespace {

constexpr double kGreetingSeconds = 5;
constexpr size_t kMostGreetingBytes = 4096;
constexpr size_t kMostRelayedBytes = size_t{1} << 28;
constexpr std::chrono::milliseconds kRetryTime{50};

std::string password_of(const LaunchEnvironment& launch) { return "shoal " + launch.job; }

// What rank 0 says: an error, or else "" and a message.
Message verdict(std::string_view error, std::string_view message = "") {
  return WireWriter().put(error).put(message).take();
}

Message packed(const std::vector<Message>& messages) {
  WireWriter writer;
  for (const Message& message : messages) writer.put(message);
  return writer.take();
}

std::vector<Message> unpacked(const Message& all, size_t count) {
  std::vector<Message> messages(count);
  WireReader reader(all);
  for (Message& message : messages) message = reader.bytes();
  return messages;
}

}  // namespace

Rendezvous::Rendezvous(const LaunchEnvironment& launch, const std::string& purpose, double seconds)
    : rank_(launch.rank), seconds_(seconds), deadline_(deadline_in(seconds)), sockets_(launch.size) {
  if (rank_ != 0) {
    call_leader(launch, purpose);
    return;
  }
  try {
    gather_ranks(launch, purpose);
  } catch (const Error& error) {
    tell_all(error.what());
    throw;
  }
}

void Rendezvous::gather_ranks(const LaunchEnvironment& launch, const std::string& purpose) {
  const std::unique_ptr<Signpost> signpost = make_signpost(launch, deadline_);
  const Socket listener = signpost->open();
  while (true) {
    std::vector<std::string> missing;
    for (int rank = 1; rank < launch.size; ++rank) {
      if (!sockets_[rank]) missing.push_back(std::to_string(rank));
    }
    if (missing.empty()) break;
    std::optional<Socket> caller = listener.accept_one(deadline_);
    if (!caller) {
      fail("rank{} {} did not call rank 0 at port {} within {} s; see --join-timeout",
           missing.size() > 1 ? "s" : "", comma_list(missing), listener.own_port(), seconds_);
    }
    welcome(std::move(*caller), launch, purpose);
  }
  signpost->close();
  deadline_ = deadline_in(seconds_);
  // A host's own name often resolves to loopback, which would be of no use to the other hosts.
  for (int rank = 1; rank < launch.size; ++rank) {
    if (address_.empty() || is_loopback(address_)) address_ = sockets_[rank].own_address();
  }
  for (int rank = 1; rank < launch.size; ++rank) {
    const std::string seen = sockets_[rank].peer_address();
    try {
      sockets_[rank].write_sized(verdict("", is_loopback(seen) ? address_ : seen), deadline_);
    } catch (const Error& error) {
      fail("rank {} was lost while the ranks met: {}", rank, error.what());
    }
  }
}

// Whoever is not of this job is hung up on.
void Rendezvous::welcome(Socket caller, const LaunchEnvironment& launch, const std::string& purpose) {
  const Deadline soon = deadline_in(kGreetingSeconds);
  int rank = 0;
  int size = 0;
  std::string its_purpose;
  try {
    const Message greeting = caller.read_sized(kMostGreetingBytes, soon);
    WireReader reader(greeting);
    if (reader.bytes() != password_of(launch)) return;
    rank = reader.get<int>();
    size = reader.get<int>();
    its_purpose = reader.bytes();
    caller.write_sized(password_of(launch), soon);
  } catch (const Error&) {
    return;
  }
  const bool is_new = rank > 0 && rank < launch.size && !sockets_[rank];
  if (is_new && size == launch.size && its_purpose == purpose) {
    sockets_[rank] = std::move(caller);
    return;
  }
  sockets_.push_back(std::move(caller));  // to be told why
  if (size != launch.size) fail_input("rank {} is one of {}, but rank 0 one of {}", rank, size, launch.size);
  if (!is_new) fail_input("two processes say that they are rank {}", rank);
  fail_input("rank {} runs '{}', but rank 0 runs '{}'", rank, its_purpose, purpose);
}

void Rendezvous::call_leader(const LaunchEnvironment& launch, const std::string& purpose) {
  const std::unique_ptr<Signpost> signpost = make_signpost(launch, deadline_);
  const Message greeting =
      WireWriter().put(password_of(launch)).put(rank_).put(launch.size).put(purpose).take();
  std::string trouble = "it has not said where it listens";
  for (; !sockets_[0]; std::this_thread::sleep_for(sockets_[0] ? std::chrono::milliseconds(0) : kRetryTime)) {
    if (has_passed(deadline_))
      fail("rank {} did not reach rank 0 within {} s: {}; see --join-timeout", rank_, seconds_, trouble);
    const std::optional<Contact> contact = signpost->read();
    if (!contact) continue;
    try {
      std::optional<Socket> leader = Socket::connect_to_any(contact->hosts, contact->port);
      if (!leader) fail("nobody answers");
      leader->write_sized(greeting, deadline_);
      if (leader->read_sized(kMostGreetingBytes, deadline_) != password_of(launch))
        fail("it is not this job");
      sockets_[0] = std::move(*leader);
    } catch (const Error& error) {
      trouble = fmt::format("at {}, port {}, {}", comma_list(contact->hosts), contact->port, error.what());
    }
  }
  deadline_ = deadline_in(2 * seconds_);  // rank 0 gives up first, and knows who is missing
  address_ = hear_leader();
}

void Rendezvous::tell_all(const std::string& error) const {
  for (const Socket& socket : sockets_) {
    try {
      if (socket) socket.write_sized(verdict(error), deadline_in(1));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has gone already
    }
  }
}

Message Rendezvous::hear_leader() const {
  Message heard;
  try {
    heard = sockets_[0].read_sized(kMostRelayedBytes, deadline_);
  } catch (const Error& error) {
    fail("rank 0 was lost while the ranks met: {}", error.what());
  }
  WireReader reader(heard);
  if (const std::string_view error = reader.bytes(); !error.empty()) fail("{}", error);
  return Message(reader.bytes());
}

std::vector<Message> Rendezvous::all_to_all(const std::vector<Message>& outgoing) const {
  const size_t size = outgoing.size();
  if (rank_ != 0) {
    try {
      sockets_[0].write_sized(packed(outgoing), deadline_);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): what rank 0 last said tells more
    }
    return unpacked(hear_leader(), size);
  }
  std::vector<std::vector<Message>> incoming(size);
  size_t rank = 0;
  try {
    for (; rank < size; ++rank) {
      const std::vector<Message> sent =
          rank == 0 ? outgoing : unpacked(sockets_[rank].read_sized(kMostRelayedBytes, deadline_), size);
      for (size_t to = 0; to < size; ++to) incoming[to].push_back(sent[to]);
    }
    for (rank = 1; rank < size; ++rank)
      sockets_[rank].write_sized(verdict("", packed(incoming[rank])), deadline_);
  } catch (const Error& error) {
    const std::string message = fmt::format("rank {} was lost while the ranks met: {}", rank, error.what());
    tell_all(message);
    throw Error(message);
  }
  return incoming[0];
}

}  // namespace shoal
