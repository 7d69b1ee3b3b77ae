#include "shoal/backends/xla/runtime/plugin.h"

#include <dlfcn.h>

#include <cstdlib>

#include "shoal/backends/xla/runtime/plugin_search.h"
#include "shoal/backends/xla/xla_devices.h"

namespace shoal::xla {
namespace {

// That of xla-cpu-pjrt 0.0.1, the oldest that the tests run. Within a major version the API only grows.
constexpr int kOldestMinorVersion = 81;

}  // namespace

Plugin::Plugin(const Path& file) : file_(file) {
  setenv("TF_CPP_MIN_LOG_LEVEL", "1", 0);  // its warnings and errors, but not its chatter
  // The plugin opens these by their bare names, and so finds the copies that are already loaded.
  if (file.filename() == "xla_cuda_plugin.so") {
    for (const Path& library : nvidia_libraries(file)) dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail_input("the PJRT plugin cannot be loaded: {}", dlerror());
  const auto get_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  api_ = get_api != nullptr ? get_api() : nullptr;
  if (api_ == nullptr) fail_input("{} is not a PJRT plugin: it has no GetPjrtApi", file.string());

  const PJRT_Api_Version& found = api_->pjrt_api_version;
  if (found.major_version != PJRT_API_MAJOR || found.minor_version < kOldestMinorVersion) {
    fail_input("{} has version {} of the PJRT C API, and shoal needs {}.{} or a later {}.x; upgrade {}",
               file.string(), version(), PJRT_API_MAJOR, kOldestMinorVersion, PJRT_API_MAJOR,
               found.major_version > PJRT_API_MAJOR ? "shoal" : "the plugin's wheel");
  }
  SHOAL_PJRT(*this, Plugin_Initialize);
}

std::string Plugin::version() const {
  return fmt::format("{}.{}", api_->pjrt_api_version.major_version, api_->pjrt_api_version.minor_version);
}

void Plugin::await(PJRT_Event* event) const {
  auto waiting = SHOAL_PJRT_ARGS(Event_Await, .event = event);
  PJRT_Error* error = api_->PJRT_Event_Await(&waiting);
  try_call(&PJRT_Api::PJRT_Event_Destroy, SHOAL_PJRT_ARGS(Event_Destroy, .event = event));
  check(error);
}

void Plugin::check(PJRT_Error* error) const {
  if (error == nullptr) return;
  auto status = SHOAL_PJRT_ARGS(Error_GetCode, .error = error);
  take_message(api_->PJRT_Error_GetCode(&status));
  const std::string message = "XLA: " + take_message(error);
  if (status.code == PJRT_Error_Code_RESOURCE_EXHAUSTED) throw DeviceOutOfMemory(message);
  throw Error(message);
}

std::string Plugin::take_message(PJRT_Error* error) const {
  if (error == nullptr) return {};
  auto asked = SHOAL_PJRT_ARGS(Error_Message, .error = error);
  api_->PJRT_Error_Message(&asked);
  std::string message(asked.message, asked.message_size);
  auto finished = SHOAL_PJRT_ARGS(Error_Destroy, .error = error);
  api_->PJRT_Error_Destroy(&finished);
  return message;
}

}  // namespace shoal::xla
