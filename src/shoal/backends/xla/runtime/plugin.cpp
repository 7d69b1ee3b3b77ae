#include "shoal/backends/xla/runtime/plugin.h"

#include <dlfcn.h>

#include <cstdlib>
#include <map>
#include <mutex>

#include "shoal/backends/xla/runtime/plugin_search.h"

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

CompiledMemory Plugin::memory_of(PJRT_Executable* executable) const {
  const auto sizes = SHOAL_PJRT(*this, Executable_GetCompiledMemoryStats, .executable = executable);
  return {sizes.argument_size_in_bytes, sizes.output_size_in_bytes, sizes.alias_size_in_bytes,
          sizes.temp_size_in_bytes, sizes.host_temp_size_in_bytes + sizes.host_output_size_in_bytes};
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

const Plugin& open_plugin(std::string_view device) {
  struct Open {
    std::mutex mutex;
    std::map<Path, Plugin> plugins;
  };
  // Never destroyed: the plugins' threads outlive main.
  static auto* const kOpen = new Open;  // NOLINT(*-non-const-global-variables)
  const Path file = find_plugin(device);
  const std::scoped_lock lock(kOpen->mutex);
  try {
    return kOpen->plugins.try_emplace(std::filesystem::canonical(file), file).first->second;
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    fail_input("--device {} cannot use the plugin {}: {}", device, file.string(), error.what());
  }
}

PJRT_Program mlir_program(std::string_view module) {
  constexpr std::string_view kFormat = "mlir";
  return {.struct_size = PJRT_Program_STRUCT_SIZE,
          .code = const_cast<char*>(module.data()),
          .code_size = module.size(),
          .format = kFormat.data(),
          .format_size = kFormat.size()};
}

PJRT_NamedValue named_value(std::string_view name, PJRT_NamedValue_Type type) {
  return {.struct_size = PJRT_NamedValue_STRUCT_SIZE,
          .name = name.data(),
          .name_size = name.size(),
          .type = type,
          .value_size = 1};
}

}  // namespace shoal::xla
