#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/cli/commands.h"
#include "shoal/runtime/devices.h"

namespace shoal {
namespace {

Json device_json(const DeviceListing& device) {
  Json entry = {{"name", device.name}, {"available", device.problem.empty()}};
  if (!device.problem.empty()) {
    entry["reason"] = device.problem;
    return entry;
  }
  const XlaPlatform& found = device.platform;
  entry.update({{"count", found.devices}, {"kind", found.kind}});
  if (found.free_bytes) entry["free_bytes"] = *found.free_bytes;
  if (!found.plugin.empty())
    entry.update({{"plugin", found.plugin.string()}, {"pjrt_version", found.api_version}});
  return entry;
}

std::string device_text(const DeviceListing& device) {
  if (!device.problem.empty()) return "not available: " + device.problem.substr(0, device.problem.find('\n'));
  const XlaPlatform& found = device.platform;
  std::string text = found.devices > 1 ? fmt::format("{} x {}", found.devices, found.kind) : found.kind;
  if (found.free_bytes) text += fmt::format(", {} free", human_bytes(*found.free_bytes));
  if (!found.plugin.empty()) text += fmt::format("; PJRT {}, {}", found.api_version, found.plugin.string());
  return text;
}

}  // namespace

int devices_command(const Arguments& arguments, Console& /*console*/) {
  Json entries = Json::array();
  std::string lines;
  for (const DeviceListing& device : list_devices()) {
    entries.push_back(device_json(device));
    lines += fmt::format("{:<9}{}\n", device.name, device_text(device));
  }
  Stream::output().write_result(arguments.json, {{"devices", entries}}, lines);
  return 0;
}

}  // namespace shoal
