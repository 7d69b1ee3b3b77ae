#include "shoal/jobs/training/run_inputs.h"

#include "shoal/base/hash.h"
#include "shoal/base/json.h"
#include "shoal/base/json_fields.h"

namespace shoal {
namespace {

// As text, since not every reader of JSON keeps 64 bits.
std::string fingerprint_text(uint64_t value) { return fmt::format("{:016x}", value); }

}  // namespace

RunInputs RunInputs::read(const RunPaths& run) {
  const Json json = read_json_object(run.inputs());
  const JsonFields fields(json, run.inputs().string());
  const auto fingerprint = [&](const char* key) {
    return std::strtoull(fields.text(key).c_str(), nullptr, 16);
  };
  return {DataScan::from_json(dump_json(json.value("data", Json()))), fingerprint("validation"),
          fingerprint("chat_template"), floating_type_named(fields.text("saved_type")).value_or(DType::f32),
          fields.text("frozen", "")};
}

void RunInputs::write(FileSystem& files, const RunPaths& run) const {
  Json json = {{"data", parse_json(scan.to_json(), "the data scan")},
               {"validation", fingerprint_text(validation)},
               {"chat_template", fingerprint_text(chat_template)},
               {"saved_type", name_of(saved_type)}};
  if (!frozen.empty()) json["frozen"] = frozen;
  write_atomically(files, run.inputs(), dump_json(json, 2) + "\n");
}

void RunInputs::check_same_as(const RunInputs& first, const RunPaths& run) const {
  const auto check = [&](uint64_t now, uint64_t before, std::string_view what,
                         std::string_view remedy = "Restore it") {
    if (now == before) return;
    fail_input(
        "cannot resume {}: {} not what the run began with.\n{}, or start a new run with another --out.",
        run.root.string(), what, remedy);
  };
  check(scan.fingerprint, first.scan.fingerprint, "the content of the training data (--data) is");
  check(validation, first.validation, "the content of the validation data is");
  check(chat_template, first.chat_template, "the text of --chat-template is");
  if (!frozen.empty() && !first.frozen.empty())
    check(checksum(frozen), checksum(first.frozen), "the weights of its teacher or reference are",
          "Restore them; if they were a run's that has trained on, name their checkpoint as RUN@STEP");
}

}  // namespace shoal
