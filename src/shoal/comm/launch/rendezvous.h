// The first meeting of a launcher's processes: each calls rank 0, which passes their messages on, over TLS.
#pragma once

#include "shoal/base/reporter.h"
#include "shoal/comm/launch/environment.h"
#include "shoal/comm/launch/tls.h"
#include "shoal/comm/links.h"

namespace shoal {

struct MeetingTerms {
  std::string key;      // see TlsKey
  std::string purpose;  // such as a version and a command
  double seconds = 600;
  Reporter* reporter = nullptr;  // if any, rank 0 warns it of a caller with another key
};

class Rendezvous {
 public:
  // Only ranks with the same key and purpose make a job. Throws Error, naming those that are missing when the
  // time is over. A rank whose key is not rank 0's throws InputError at once, while rank 0 goes on waiting.
  Rendezvous(const LaunchEnvironment& launch, MeetingTerms terms);

  int rank() const { return rank_; }
  int size() const { return size_; }
  // This rank's address that the others can reach: the one that its call to rank 0 came from.
  const std::string& address() const { return address_; }

  // Rank i is given outgoing[i]; the result holds what each rank gave this one.
  std::vector<Message> all_to_all(const std::vector<Message>& outgoing) const;
  std::vector<Message> all_gather(const Message& own) const { return all_to_all(std::vector(size_, own)); }

 private:
  void gather_ranks(const LaunchEnvironment& launch);
  void admit_ranks(TlsDoor& door, const LaunchEnvironment& launch);
  void welcome(std::unique_ptr<TlsSocket> caller, const LaunchEnvironment& launch);
  void call_leader(const LaunchEnvironment& launch);
  void tell_all(const std::string& error) const;
  Message hear_leader() const;

  int rank_;
  int size_;
  MeetingTerms terms_;
  Deadline deadline_;
  std::vector<std::unique_ptr<TlsSocket>> sockets_;  // by rank; the others have only rank 0's
  std::string address_;
};

}  // namespace shoal
