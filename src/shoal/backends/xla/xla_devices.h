// Which devices XLA can reach from this process.
#pragma once

#include <array>
#include <optional>

#include "shoal/base/error.h"
#include "shoal/base/files.h"

namespace shoal {

constexpr std::array<std::string_view, 3> kXlaDevices = {"cuda", "tpu", "xla-cpu"};

// A plugin's call gave the status RESOURCE_EXHAUSTED. A TPU's compiler does so for a program that cannot fit.
class DeviceOutOfMemory : public Error {
 public:
  using Error::Error;
};

struct XlaPlatform {
  Path plugin;
  std::string api_version;  // "0.81"
  std::string name;         // the plugin's own: "cpu", "cuda", "tpu"
  std::string version;
  std::string kind;  // "NVIDIA H100 80GB HBM3"
  int64_t devices = 0;
  std::optional<uint64_t> free_bytes;  // of the device with the least, where the plugin says

  // False if SHOAL_PJRT_PLUGIN names the plugin of some other device.
  bool is_for(std::string_view device) const { return device.ends_with(name == "gpu" ? "cuda" : name); }
};

// Loads the plugin of one of kXlaDevices. Throws InputError, saying what to install, if there is none.
XlaPlatform xla_platform(std::string_view device);

// Names the cards of NVIDIA's that this process sees, alike in all processes that see the same. Empty without
// any.
std::string visible_cards();

// This process's place among those that see the same cards. Each gets an equal run of them, or if there are
// too few, a part of one.
struct CardShare {
  int index = 0;
  int processes = 1;
  std::optional<float> free_share;  // as free_share_of_cards gave it, before any of them took memory
};

// How much of the fullest visible card is free, from 0 to 1; 1 if the driver does not say.
float free_share_of_cards();

// To be called before anything else uses `cuda`. Throws as xla_platform does.
void claim_cards(CardShare share);

// What a job knows of its passes before it starts, so that a few programs serve them all.
struct PassSizes {
  std::vector<int64_t> tokens;  // that a shard is padded to, rising; the last holds the job's largest
  int64_t longest_example = 0;
};

struct RehearsedModule {
  std::string text;
  int64_t idle_bytes = 0;  // that each device held meanwhile, besides the program's arguments
};

// The compiler's own figures for one device, in bytes.
struct CompiledMemory {
  int64_t arguments = 0;
  int64_t results = 0;
  int64_t aliased = 0;  // results that take the place of arguments
  int64_t temporaries = 0;
  int64_t host = 0;  // offloaded

  int64_t peak() const { return arguments + results - aliased + temporaries; }
};

}  // namespace shoal
