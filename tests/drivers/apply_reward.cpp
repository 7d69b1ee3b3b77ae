// apply_reward SPEC: writes the reward of each line of standard input, taken as an answer.
#include <iostream>

#include "shoal/score/rewards.h"

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  const std::atomic<bool> never = false;
  const shoal::score::Rewards rewards({argv[1]}, {}, 1, never);
  for (std::string line; std::getline(std::cin, line);) {
    const shoal::score::Attempt attempt{.text = line, .message = {{"role", "assistant"}, {"content", line}}};
    std::cout << rewards.of({&attempt, 1}).front() << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
