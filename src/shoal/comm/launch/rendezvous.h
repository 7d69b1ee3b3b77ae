// The first meeting of a launcher's processes: each calls rank 0, which passes their messages on.
#pragma once

#include "shoal/comm/launch/environment.h"
#include "shoal/comm/launch/socket.h"
#include "shoal/comm/links.h"

namespace shoal {

class Rendezvous {
 public:
  // Only ranks with the same `purpose`, such as a version and a command, make a job. Throws Error, naming
  // those that are missing after `seconds`.
  Rendezvous(const LaunchEnvironment& launch, const std::string& purpose, double seconds);

  // This rank's address that the others can reach: the one that its call to rank 0 came from.
  const std::string& address() const { return address_; }

  // Rank i is given outgoing[i]; the result holds what each rank gave this one.
  std::vector<Message> all_to_all(const std::vector<Message>& outgoing) const;

 private:
  void gather_ranks(const LaunchEnvironment& launch, const std::string& purpose);
  void welcome(Socket caller, const LaunchEnvironment& launch, const std::string& purpose);
  void call_leader(const LaunchEnvironment& launch, const std::string& purpose);
  void tell_all(const std::string& error) const;
  Message hear_leader() const;

  int rank_;
  double seconds_;
  Deadline deadline_;
  std::vector<Socket> sockets_;  // by rank; the others have only rank 0's
  std::string address_;
};

}  // namespace shoal
