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
constexpr double kLookUpSeconds = 0.2;
constexpr std::string_view kKeyAdvice =
    "Every rank needs the same key: copy ~/.config/shoal/cluster.key from rank 0's host to the others, or "
    "give "
    "all\nthe one that 'shoal node --print-key' shows there, in SHOAL_CLUSTER_KEY or with --key-file.";

// Longer as the wait goes on, since a scheduler may take hours to start rank 0, and each try asks for its
// name.
std::chrono::milliseconds pause_before(int attempt) {
  return std::chrono::milliseconds(attempt == 0 ? 0 : std::min(40 + 2 * attempt, 1000));
}

std::string job_name_of(const LaunchEnvironment& launch) { return "shoal " + launch.job; }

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

Rendezvous::Rendezvous(const LaunchEnvironment& launch, MeetingTerms terms)
    : rank_(launch.rank),
      size_(launch.size),
      terms_(std::move(terms)),
      deadline_(deadline_in(terms_.seconds)),
      sockets_(launch.size) {
  if (rank_ != 0) {
    call_leader(launch);
    return;
  }
  try {
    gather_ranks(launch);
  } catch (const Error& error) {
    tell_all(error.what());
    throw;
  }
}

void Rendezvous::admit_ranks(TlsDoor& door, const LaunchEnvironment& launch) {
  std::string refusal;
  while (true) {
    std::vector<std::string> missing;
    for (int rank = 1; rank < launch.size; ++rank) {
      if (!sockets_[rank]) missing.push_back(std::to_string(rank));
    }
    if (missing.empty()) return;
    if (has_passed(deadline_)) {
      fail("rank{} {} did not call rank 0 at port {} within {} s; {}", missing.size() > 1 ? "s" : "",
           comma_list(missing), door.port(), terms_.seconds,
           refusal.empty() ? "see --join-timeout" : refusal);
    }
    if (std::unique_ptr<TlsSocket> caller = door.admit(deadline_in(kLookUpSeconds)))
      welcome(std::move(caller), launch);
    if (refusal.empty() && !door.first_refused().empty()) {
      refusal = fmt::format("a caller from {} was refused, since it has another key.\n{}",
                            door.first_refused(), kKeyAdvice);
      if (terms_.reporter != nullptr) terms_.reporter->warn(refusal);
    }
  }
}

void Rendezvous::gather_ranks(const LaunchEnvironment& launch) {
  const std::unique_ptr<Signpost> signpost = make_signpost(launch, deadline_);
  TlsDoor door(signpost->open(), TlsKey(terms_.key));
  admit_ranks(door, launch);
  signpost->close();
  deadline_ = deadline_in(terms_.seconds);
  // A host's own name often resolves to loopback, which would be of no use to the other hosts.
  for (int rank = 1; rank < launch.size; ++rank) {
    if (address_.empty() || is_loopback(address_)) address_ = sockets_[rank]->plain().own_address();
  }
  for (int rank = 1; rank < launch.size; ++rank) {
    const std::string seen = sockets_[rank]->plain().peer_address();
    try {
      sockets_[rank]->write_sized(verdict("", is_loopback(seen) ? address_ : seen), deadline_);
    } catch (const Error& error) {
      fail("rank {} was lost while the ranks met: {}", rank, error.what());
    }
  }
}

// A rank of another job with the same key is hung up on.
void Rendezvous::welcome(std::unique_ptr<TlsSocket> caller, const LaunchEnvironment& launch) {
  const Deadline soon = deadline_in(kGreetingSeconds);
  int rank = 0;
  int size = 0;
  std::string its_purpose;
  try {
    const Message greeting = caller->read_sized(kMostGreetingBytes, soon);
    WireReader reader(greeting);
    if (reader.bytes() != job_name_of(launch)) return;
    rank = reader.get<int>();
    size = reader.get<int>();
    its_purpose = reader.bytes();
    caller->write_sized(job_name_of(launch), soon);
  } catch (const Error&) {
    return;
  }
  const bool is_new = rank > 0 && rank < launch.size && !sockets_[rank];
  if (is_new && size == launch.size && its_purpose == terms_.purpose) {
    sockets_[rank] = std::move(caller);
    return;
  }
  sockets_.push_back(std::move(caller));  // to be told why
  if (size != launch.size) fail_input("rank {} is one of {}, but rank 0 one of {}", rank, size, launch.size);
  if (!is_new) fail_input("two processes say that they are rank {}", rank);
  fail_input("rank {} runs '{}', but rank 0 runs '{}'", rank, its_purpose, terms_.purpose);
}

void Rendezvous::call_leader(const LaunchEnvironment& launch) {
  const TlsKey key(terms_.key);
  const std::unique_ptr<Signpost> signpost = make_signpost(launch, deadline_);
  const Message greeting =
      WireWriter().put(job_name_of(launch)).put(rank_).put(launch.size).put(terms_.purpose).take();
  std::string trouble = "it has not said where it listens";
  for (int attempt = 0; !sockets_[0]; ++attempt) {
    std::this_thread::sleep_for(pause_before(attempt));
    if (has_passed(deadline_))
      fail("rank {} did not reach rank 0 within {} s: {}; see --join-timeout", rank_, terms_.seconds,
           trouble);
    const std::optional<Contact> contact = signpost->read();
    if (!contact) continue;
    try {
      std::optional<Socket> socket = Socket::connect_to_any(contact->hosts, contact->port);
      if (!socket) fail("nobody answers");
      std::unique_ptr<TlsSocket> leader =
          TlsSocket::call(std::move(*socket), key, deadline_in(kGreetingSeconds));
      leader->write_sized(greeting, deadline_);
      if (leader->read_sized(kMostGreetingBytes, deadline_) != job_name_of(launch))
        fail("it is not this job");
      sockets_[0] = std::move(leader);
    } catch (const WrongKey&) {
      fail_input("rank {}, on {}, was refused by rank 0 at {}, which has another key.\n{}", rank_,
                 host_name(), comma_list(contact->hosts), kKeyAdvice);
    } catch (const Error& error) {
      trouble = fmt::format("at {}, port {}, {}", comma_list(contact->hosts), contact->port, error.what());
    }
  }
  deadline_ = deadline_in(2 * terms_.seconds);  // rank 0 gives up first, and knows who is missing
  address_ = hear_leader();
}

void Rendezvous::tell_all(const std::string& error) const {
  for (const std::unique_ptr<TlsSocket>& socket : sockets_) {
    try {
      if (socket) socket->write_sized(verdict(error), deadline_in(1));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has gone already
    }
  }
}

Message Rendezvous::hear_leader() const {
  Message heard;
  try {
    heard = sockets_[0]->read_sized(kMostRelayedBytes, deadline_);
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
      sockets_[0]->write_sized(packed(outgoing), deadline_);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): what rank 0 last said tells more
    }
    return unpacked(hear_leader(), size);
  }
  std::vector<std::vector<Message>> incoming(size);
  size_t rank = 0;
  try {
    for (; rank < size; ++rank) {
      const std::vector<Message> sent =
          rank == 0 ? outgoing : unpacked(sockets_[rank]->read_sized(kMostRelayedBytes, deadline_), size);
      for (size_t to = 0; to < size; ++to) incoming[to].push_back(sent[to]);
    }
    for (rank = 1; rank < size; ++rank)
      sockets_[rank]->write_sized(verdict("", packed(incoming[rank])), deadline_);
  } catch (const Error& error) {
    const std::string message = fmt::format("rank {} was lost while the ranks met: {}", rank, error.what());
    tell_all(message);
    throw Error(message);
  }
  return incoming[0];
}

}  // namespace shoal
