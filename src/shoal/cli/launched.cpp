#include "shoal/cli/launched.h"

#include <unistd.h>

#include <condition_variable>
#include <thread>

#include "shoal/cli/signals.h"
#include "shoal/cluster/crypto.h"
#include "shoal/cluster/key.h"
#include "shoal/runtime/launched_deployment.h"

namespace shoal {
namespace {

constexpr double kSignalPollSeconds = 0.1;
// For a server to tell its clients. A step in progress may take minutes, and is not waited for.
constexpr std::chrono::seconds kGraceTime{2};

// Passes signals on, and sees to it that the process ends when the job has.
class Warden {
 public:
  // `signal` is the one that this process has had, or that rank 0 has been told of.
  Warden(ProcessLinks& links, const std::atomic<int>& signal, Console& console)
      : links_(links),
        signal_(signal),
        console_(console),
        thread_([this](const std::stop_token& done) { watch(done); }) {}

  // Once the job has ended, and that has been reported.
  int wait_for_status() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return status_.has_value(); });
    return status_.value_or(1);
  }

 private:
  void watch(const std::stop_token& done) {
    std::optional<Ending> ending;
    for (bool has_passed_on = false; !(ending = links_.wait_for_ending(kSignalPollSeconds));) {
      if (signal_ == 0 || std::exchange(has_passed_on, true)) continue;
      if (links_.rank() != 0) {
        links_.pass_on_signal(signal_);
      } else if (!ask_to_stop(signal_)) {
        links_.end(exit_status_after(signal_));
        _exit(exit_status_after(signal_));
      }
    }
    if (!ending->message.empty()) console_.error(ending->message);
    std::unique_lock lock(mutex_);
    status_ = ending->status;
    changed_.notify_all();
    changed_.wait_for(lock, done, kGraceTime, [] { return false; });
    if (!done.stop_requested()) _exit(*status_);
  }

  ProcessLinks& links_;
  const std::atomic<int>& signal_;
  Console& console_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::optional<int> status_;
  std::jthread thread_;
};

// Derived from the cluster's secret, and of no use for anything else.
std::string key_of_ranks(const Recipe& recipe, Reporter& reporter) try {
  const std::string secret = cluster::find_cluster_secret(recipe.key_file, reporter);
  return cluster::hmac_sha256(cluster::stretch_password(secret), "launched ranks");
} catch (const Error& error) {
  fail_input(
      "{}\nLaunched ranks need a key: give all the same long random text, in SHOAL_CLUSTER_KEY or with "
      "--key-file.",
      error.what());
}

int follow_quietly(const LaunchedDeployment& rank, Console& console) {
  Warden warden(rank.links(), stop_on_signals("").signal, console);
  try {
    rank.follow_leader();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it has become the job's ending
  }
  return warden.wait_for_status();
}

}  // namespace

int run_as_rank(const Command& command, Arguments arguments, const LaunchEnvironment& launch,
                Console& console) {
  if (launch.rank == 0) console.info(fmt::format("Waiting for the launcher's {} processes", launch.size));
  arguments.recipe.is_launched = true;
  RecipeSources quiet = arguments.recipe;  // the command itself, on rank 0, names what goes unused
  quiet.reporter = nullptr;
  const Recipe recipe = load_recipe(quiet);
  Reporter silence;
  const MeetingTerms terms{.key = key_of_ranks(recipe, launch.rank == 0 ? console : silence),
                           .purpose = fmt::format("shoal {} {}", SHOAL_VERSION, command.name),
                           .reporter = &console};
  const auto rank = std::make_shared<LaunchedDeployment>(
      launch, recipe, ProcessOptions{.meeting = terms, .on_signal = note_signal});
  if (launch.rank != 0) return follow_quietly(*rank, console);

  console.info(rank->roll());
  arguments.launched = rank;
  ProcessLinks& links = rank->links();
  Warden warden(links, only_note_signals(), console);
  // The error is printed before the others may exit, since a launcher then kills what is left.
  const auto run = [&] {
    try {
      return command.run(arguments, console);
    } catch (const Error&) {
      const std::optional<Ending> ending = links.wait_for_ending(0);
      if (!ending || (ending->rank == 0 && !ending->message.empty())) throw;
      return ending->status;
    }
  };
  links.end(exit_status_of(run, console));
  return warden.wait_for_status();
}

}  // namespace shoal
