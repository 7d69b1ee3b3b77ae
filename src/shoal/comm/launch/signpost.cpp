#include "shoal/comm/launch/signpost.h"

#include <unistd.h>

#include <sstream>
#include <thread>

#include "shoal/base/wording.h"
#include "shoal/comm/wire.h"

namespace shoal {
namespace {

class FixedSignpost final : public Signpost {
 public:
  explicit FixedSignpost(const LaunchEnvironment& launch) : contact_{launch.hosts, launch.port} {}

  Socket open() override { return Socket::listen_as(contact_.hosts, contact_.port); }
  std::optional<Contact> read() override { return contact_; }

 private:
  Contact contact_;
};

// A client of c10d's TCPStore, as PyTorch speaks it since 2.2. The agent's store outlives restarts.
class TorchSignpost final : public Signpost {
 public:
  TorchSignpost(const LaunchEnvironment& launch, Deadline deadline)
      : hosts_(launch.hosts), key_("/shoal/" + launch.job), deadline_(deadline) {
    while (!(store_ = Socket::connect_to_any(launch.agent_hosts, launch.port).value_or(Socket()))) {
      if (has_passed(deadline))
        fail("torchrun's agent is not at {}, port {}", comma_list(launch.agent_hosts), launch.port);
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
    store_.write(WireWriter().put(Query::validate).put(kMagic).take(), deadline_);
  }

  Socket open() override {
    Socket listener = Socket::listen_as(hosts_, 0);
    post(listener.own_port());
    return listener;
  }

  void close() override { post(0); }

  std::optional<Contact> read() override try {
    if (!has_key()) return std::nullopt;
    store_.write(WireWriter().put(Query::get).put(key_).take(), deadline_);
    const auto port = WireReader(store_.read_sized(sizeof(uint16_t), deadline_)).get<uint16_t>();
    return port == 0 ? std::nullopt : std::optional(Contact{hosts_, port});
  } catch (const Error& error) {
    fail("cannot ask torchrun's agent for rank 0: {}", error.what());
  }

 private:
  enum class Query : uint8_t { validate = 0, set = 1, get = 3, check = 5 };
  static constexpr uint32_t kMagic = 0x3C85F7CE;

  bool has_key() const {
    store_.write(WireWriter().put(Query::check).put(uint64_t{1}).put(key_).take(), deadline_);
    return store_.read(1, deadline_)[0] == 0;
  }

  void post(uint16_t port) const try {
    store_.write(WireWriter().put(Query::set).put(key_).put(std::vector{port}).take(), deadline_);
    has_key();  // a `set` has no answer of its own
  } catch (const Error& error) {
    fail("cannot tell torchrun's agent where rank 0 is: {}", error.what());
  }

  std::vector<std::string> hosts_;
  std::string key_;
  Deadline deadline_;
  Socket store_;
};

// PMI-1, which MPICH's and Intel's mpirun speak, and `srun --mpi=pmi2`: a line of key=value each way.
class PmiSignpost final : public Signpost {
 public:
  PmiSignpost(const LaunchEnvironment& launch, Deadline deadline)
      : hosts_(launch.hosts), deadline_(deadline), launcher_(dup(launch.pmi_socket)) {
    if (!launcher_) fail_input("PMI_FD is {}, which is not an open socket", launch.pmi_socket);
    ask("cmd=init pmi_version=1 pmi_subversion=1");
    space_ = field(ask("cmd=get_my_kvsname"), "kvsname");
  }

  Socket open() override {
    Socket listener = Socket::listen_as(hosts_, 0);
    std::string contact = std::to_string(listener.own_port());
    for (const std::string& host : hosts_) contact += "," + host;
    for (const Interface& own : local_interfaces()) {
      if (hosts_.empty() && !is_loopback(own.host)) contact += "," + own.host;
    }
    ask(fmt::format("cmd=put kvsname={} key=shoal value={}", space_, contact));
    ask("cmd=barrier_in");
    ask("cmd=finalize");
    return listener;
  }

  std::optional<Contact> read() override {
    if (contact_) return contact_;
    ask("cmd=barrier_in");
    std::istringstream items(field(ask(fmt::format("cmd=get kvsname={} key=shoal", space_)), "value"));
    ask("cmd=finalize");
    Contact contact;
    (items >> contact.port).ignore();
    for (std::string host; std::getline(items, host, ',');) contact.hosts.push_back(host);
    return contact_ = contact;
  }

 private:
  static std::string field(const std::string& line, const std::string& name) {
    std::istringstream words(line);
    for (std::string word; words >> word;) {
      if (word.starts_with(name + "=")) return word.substr(name.size() + 1);
    }
    return "";
  }

  std::string ask(const std::string& request) const try {
    launcher_.write(request + "\n", deadline_);
    std::string line;
    while (!line.ends_with('\n')) line += launcher_.read(1, deadline_);
    line.pop_back();
    if (const std::string code = field(line, "rc"); !code.empty() && code != "0") fail("it said '{}'", line);
    return line;
  } catch (const Error& error) {
    fail("the launcher failed at '{}': {}", request, error.what());
  }

  std::vector<std::string> hosts_;
  Deadline deadline_;
  Socket launcher_;
  std::string space_;
  std::optional<Contact> contact_;
};

}  // namespace

std::unique_ptr<Signpost> make_signpost(const LaunchEnvironment& launch, Deadline deadline) {
  using Meeting = LaunchEnvironment::Meeting;
  if (launch.meeting == Meeting::torch_store) return std::make_unique<TorchSignpost>(launch, deadline);
  if (launch.meeting == Meeting::pmi) return std::make_unique<PmiSignpost>(launch, deadline);
  return std::make_unique<FixedSignpost>(launch);
}

}  // namespace shoal
