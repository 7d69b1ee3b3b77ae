// A reward that another program computes: it reads a line for each answer, and writes a number for each.
#pragma once

#include <atomic>
#include <memory>

#include "shoal/base/error.h"
#include "shoal/score/reward_function.h"

namespace shoal::score {

// The job was told to stop while it waited for rewards.
struct RewardsStopped : Error {
  RewardsStopped() : Error("stopped while waiting for rewards") {}
};

// Starts the program, without a shell: `command` is a file, or else words, which quotes may hold together. It
// is ended with the result, as is whatever it has started. Throws InputError if it cannot be started. Asking
// for rewards throws Error if it ends, writes anything but numbers, or writes nothing for `timeout` seconds.
std::shared_ptr<RewardFunction> start_reward_program(const std::string& command, double timeout,
                                                     const std::atomic<bool>& stop);

}  // namespace shoal::score
