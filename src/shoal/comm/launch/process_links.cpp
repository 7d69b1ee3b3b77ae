// Links on pairs, with what those lack: noticing a silent rank, and ending together.
#include "shoal/comm/launch/process_links.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "shoal/comm/launch/pairs.h"

namespace shoal {
namespace {

// Tags below these are channels.
constexpr uint8_t kBeatTag = 253;
constexpr uint8_t kSignalTag = 254;
constexpr uint8_t kEndingTag = 255;

// Gloo does not wake a receiver whose peer dies in the middle of a message, but the next beat to it fails.
constexpr double kLongestBeatSeconds = 1;
constexpr double kPartingSeconds = 3;
constexpr double kLeastPairingSeconds = 30;

std::string tensor_address(const Rendezvous& rendezvous, const std::string& interface) {
  if (interface.empty() || is_loopback(rendezvous.address())) return rendezvous.address();
  std::string address = address_of_interface(interface);
  if (address.empty())
    fail_input("GLOO_SOCKET_IFNAME is '{}', but no interface of that name has an address", interface);
  return address;
}

std::vector<RankPlace> exchange_places(const Rendezvous& rendezvous, const LaunchEnvironment& launch) {
  WireWriter own;
  RankPlace::of_this_process(tensor_address(rendezvous, launch.interface)).write(own);
  std::vector<RankPlace> places;
  for (const Message& message : rendezvous.all_gather(own.take())) {
    WireReader reader(message);
    places.push_back(RankPlace::read(reader));
  }
  return places;
}

RankTransport choose_transport(const std::vector<RankPlace>& places, bool trusts_network) {
  const auto is_with_leader = [&](const RankPlace& place) {
    return place.machine == places[0].machine && place.address == places[0].address;
  };
  if (std::ranges::all_of(places, is_with_leader)) return RankTransport::loopback;
  return trusts_network ? RankTransport::gloo : RankTransport::tls;
}

std::unique_ptr<RankPairs> pair_over(RankTransport transport, const Rendezvous& rendezvous,
                                     const std::string& address, double seconds) {
  if (transport == RankTransport::loopback) return pair_over_loopback(rendezvous, seconds);
  return (transport == RankTransport::tls ? pair_over_tls : pair_over_gloo)(rendezvous, address, seconds);
}

class PairedLinks final : public ProcessLinks {
 public:
  PairedLinks(const LaunchEnvironment& launch, const Rendezvous& rendezvous, ProcessOptions options)
      : ProcessLinks(launch.rank, launch.size),
        options_(std::move(options)),
        places_(exchange_places(rendezvous, launch)),
        transport_(choose_transport(places_, options_.trusts_network)),
        silent_beats_(launch.size),
        has_parted_(launch.size),
        pairs_(pair_over(transport_, rendezvous, places_[launch.rank].address,
                         std::max(options_.silent_seconds, kLeastPairingSeconds))) {
    pairs_->listen({[this](int peer, uint8_t tag, Message message) { hear(peer, tag, std::move(message)); },
                    [this](int peer) { silent_beats_[peer] = 0; },
                    [this](int peer) { lose(peer, "has died, or its connection was cut"); }});
    watcher_ = std::thread([this] { watch(); });
  }

  ~PairedLinks() override {
    end(0);
    watcher_.join();
  }

  const std::vector<RankPlace>& places() const override { return places_; }
  RankTransport transport() const override { return transport_; }

  void pass_on_signal(int signal) override { pairs_->send(0, kSignalTag, WireWriter().put(signal).take()); }

  void abandon(const std::string& reason) override {
    if (rank() != 0) {
      adopt({rank(), 1, reason});
      return;
    }
    break_off({rank(), reason});
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = {reason, deadline_in(kPartingSeconds)};
  }

  // Every rank repeats the ending to all, so one that has heard all the others may close its connections.
  void end(int status) override {
    adopt({rank(), status, ""});
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, parting_deadline_,
                        [this] { return std::ranges::count(has_parted_, false) == 0; });
    const int blamed = ending_->message.empty() ? rank() : ending_->rank;
    lock.unlock();
    for (int peer = 0; peer < size(); ++peer) {
      if (peer != blamed) pairs_->flush(peer, parting_deadline_);
    }
  }

  std::optional<Ending> wait_for_ending(double seconds) override {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, deadline_in(seconds), [this] { return ending_.has_value(); });
    return ending_;
  }

 private:
  void transmit(int peer, Channel channel, Message message) override {
    pairs_->send(peer, static_cast<uint8_t>(channel), std::move(message));
  }

  void hear(int peer, uint8_t tag, Message message) {
    if (tag < kBeatTag) {
      deliver(peer, static_cast<Channel>(tag), std::move(message));
      return;
    }
    WireReader reader(message);
    if (tag == kSignalTag && options_.on_signal) options_.on_signal(reader.get<int>());
    if (tag != kEndingTag) return;
    adopt({reader.get<int>(), reader.get<int>(), std::string(reader.bytes())});
    part_from(peer);
  }

  void lose(int peer, std::string_view how) {
    const RankPlace& place = places_[peer];
    adopt({peer, 1,
           fmt::format("rank {} (process {} on {}, {}) {}", peer, place.process, place.host, place.address,
                       how)});
    part_from(peer);
  }

  void part_from(int peer) {
    const std::lock_guard lock(mutex_);
    has_parted_[peer] = true;
    changed_.notify_all();
  }

  void adopt(const Ending& ending) {
    {
      const std::lock_guard lock(mutex_);
      if (ending_) return;
      ending_ = ending;
      parting_deadline_ = deadline_in(kPartingSeconds);
    }
    const Message notice = WireWriter().put(ending.rank).put(ending.status).put(ending.message).take();
    for (int peer = 0; peer < size(); ++peer) {
      if (peer != rank()) pairs_->send(peer, kEndingTag, notice);
    }
    break_off({ending.rank, ending.message.empty() ? fmt::format("rank {} has ended the job", ending.rank)
                                                   : ending.message});
    part_from(rank());
  }

  std::optional<std::string> overdue_failure() {
    const std::lock_guard lock(mutex_);
    return failure_ && has_passed(failure_->second) ? std::optional(failure_->first) : std::nullopt;
  }

  // Silence is counted in beats and not by the clock, which runs on while the whole job is suspended.
  void watch() {
    const double beat = std::min(kLongestBeatSeconds, options_.silent_seconds / 8);
    while (!wait_for_ending(beat)) {
      if (const std::optional<std::string> reason = overdue_failure()) adopt({rank(), 1, *reason});
      for (int peer = 0; peer < size(); ++peer) {
        if (peer == rank()) continue;
        pairs_->send(peer, kBeatTag, "");
        if (static_cast<double>(silent_beats_[peer]++) * beat < options_.silent_seconds) continue;
        lose(peer, fmt::format("has been silent for {} s: it is frozen or cut off; see --rank-timeout",
                               options_.silent_seconds));
      }
    }
  }

  ProcessOptions options_;
  std::vector<RankPlace> places_;
  RankTransport transport_;
  std::vector<std::atomic<int64_t>> silent_beats_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<std::pair<std::string, Deadline>> failure_;  // of rank 0, and when to tell of it
  std::optional<Ending> ending_;
  Deadline parting_deadline_;
  std::vector<bool> has_parted_;  // this rank too, once it has passed the ending on
  std::thread watcher_;
  std::unique_ptr<RankPairs> pairs_;  // last, since its threads use the rest
};

}  // namespace

std::shared_ptr<ProcessLinks> link_processes(const LaunchEnvironment& launch, ProcessOptions options) {
  if (options.trusts_network) options.meeting.purpose += " --trusted-network";
  const Rendezvous rendezvous(launch, options.meeting);
  return std::make_shared<PairedLinks>(launch, rendezvous, std::move(options));
}

}  // namespace shoal
