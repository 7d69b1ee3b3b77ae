#include "shoal/api/training/run_inputs.h"

#include "shoal/base/hash.h"
#include "shoal/base/json.h"
#include "shoal/base/json_fields.h"

namespace shoal {
namespace {

Path inputs_file(const RunPaths& run) { return run.root / "inputs.json"; }

// As text, since not every reader of JSON keeps 64 bits.
std::string fingerprint_text(uint64_t value) { return fmt::format("{:016x}", value); }

}  // namespace

RunInputs RunInputs::read(const RunPaths& run) {
  const Json json = read_json_object(inputs_file(run));
  const JsonFields fields(json, inputs_file(run).string());
  const auto fingerprint = [&](const char* key) {
    return std::strtoull(fields.text(key).c_str(), nullptr, 16);
  };
  return {DataScan::from_json(dump_json(json.value("data", Json()))), fingerprint("validation"),
          fingerprint("chat_template"), fingerprint("frozen_weights"),
          floating_type_named(fields.text("saved_type")).value_or(DType::f32)};
}

void RunInputs::write(FileSystem& files, const RunPaths& run) const {
  const Json json = {{"data", parse_json(scan.to_json(), "the data scan")},
                     {"validation", fingerprint_text(validation)},
                     {"chat_template", fingerprint_text(chat_template)},
                     {"frozen_weights", fingerprint_text(frozen_weights)},
                     {"saved_type", name_of(saved_type)}};
  write_atomically(files, inputs_file(run), dump_json(json, 2) + "\n");
}

void RunInputs::check_same_as(const RunInputs& first, const RunPaths& run) const {
  const auto check = [&](uint64_t now, uint64_t before, std::string_view what) {
    if (now == before) return;
    fail_input(
        "cannot resume {}: {} not what the run began with.\nRestore it, or start a new run with another "
        "--out.",
        run.root.string(), what);
  };
  check(scan.fingerprint, first.scan.fingerprint, "the content of the training data (--data) is");
  check(validation, first.validation, "the content of the validation data is");
  check(chat_template, first.chat_template, "the text of --chat-template is");
  check(frozen_weights, first.frozen_weights, "the base model is");
}

uint64_t fingerprint_weights(const NamedTensors& weights) {
  uint64_t sum = 0;
  for (const auto& [name, tensor] : weights) sum = checksum(tensor.bytes.substr(0, 256), checksum(name, sum));
  return sum;
}

}  // namespace shoal
