#include <fmt/format.h>

#include <set>

#include "shoal/backends/xla/ops/lower.h"
#include "shoal/base/error.h"

namespace shoal::xla {
namespace {

// The name that starts at `first`, with its opening quote if it has one.
std::string_view symbol_at(std::string_view text, size_t first) {
  if (text.substr(first).starts_with('"')) return text.substr(first, text.find('"', first + 1) - first);
  size_t end = first;
  while (end < text.size() && (std::isalnum(static_cast<unsigned char>(text[end])) != 0 ||
                               std::string_view("_$.-").find(text[end]) != std::string_view::npos))
    ++end;
  return text.substr(first, end - first);
}

// A module's functions, made private and with `prefix` before their names.
std::string embedded_functions(std::string_view module, const std::string& prefix) {
  constexpr std::string_view kFunction = "func.func ";
  constexpr size_t kNone = std::string_view::npos;
  const size_t first = module.find(kFunction);
  const size_t end = module.rfind('}');
  if (first == kNone || end == kNone || end < first || module.find("@main(") == kNone)
    fail_input("a called function must be the text of a StableHLO module with a function @main");
  if (module.find("#loc") != kNone)
    fail_input("a called StableHLO module must be printed without debug information");
  module = module.substr(first, end - first);

  std::set<std::string_view> defined;
  for (size_t at = 0; at != kNone; at = module.find(kFunction, at + 1))
    defined.insert(symbol_at(module, module.find('@', at) + 1));
  std::string text;
  for (size_t at = 0; at < module.size(); ++at) {
    if (module.substr(at).starts_with(kFunction)) {
      text += "func.func private ";
      at = std::min(module.find('@', at), module.size() - 1);
    }
    text += module[at];
    if (module[at] != '@' || !defined.contains(symbol_at(module, at + 1))) continue;
    if (module[at + 1] == '"') text += module[++at];
    text.append(prefix).push_back('_');
  }
  return text;
}

}  // namespace

void lower(Lowering& l, const XlaCall& op) {
  const std::string prefix = l.function_named(
      op.module, [&](const std::string& name) { return embedded_functions(op.module, name); });
  Values inputs;
  for (const Tensor& input : op.inputs) inputs.push_back(l.read(input));
  ArrayTypes types;
  for (const Tensor& output : op.outputs) types.push_back({type_of(output.dtype()), output.shape()});
  const Values results = l.emit_many("func.call", inputs, types, fmt::format("callee = @{}_main", prefix));
  for (size_t i = 0; i < results.size(); ++i) l.write(op.outputs[i], results[i]);
}

}  // namespace shoal::xla
