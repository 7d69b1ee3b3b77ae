// probe_model FOLDER OUT ID...: writes a model's f32 logits for the ids to a safetensors file.
#include <cstdio>
#include <span>

#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/base/json.h"
#include "shoal/formats/model_weights.h"
#include "shoal/models/weights.h"
#include "shoal/parallel/model_shard.h"

namespace shoal {
namespace {

Example example_of(std::span<char*> ids) {
  Example example;
  for (const char* id : ids) {
    example.positions.push_back(std::ssize(example.inputs));
    example.inputs.push_back(std::stoi(id));
    example.targets.push_back(kNoTarget);
  }
  return example;
}

void write_logits(const Path& folder, const Path& out, const Example& example) {
  const auto backend = make_cpu_backend(2);
  Model model(parse_model_config(read_json_object(folder / "config.json"), folder));
  const NamedTensors weights = canonical_weights(model, read_model_weights(folder), folder);
  check_weights(model, weights, folder);
  ModelShard shard(*backend, model);
  shard.load([&](const std::string& name, const Region& /*all*/) { return weights.at(name); }, {}, {});

  Tape tape(*backend, Tape::Mode::forward_only);
  Pass pass{.tape = tape, .batch = upload_examples(*backend, {&example, 1})};
  const Tensor logits = model.logits(pass, model.forward(pass));
  write_safetensors(real_file_system(), out, {{"logits", DType::f32, logits.shape()}},
                    [&](const TensorSpec&) { return backend->download(logits); });
}

}  // namespace
}  // namespace shoal

int main(int count, char** arguments) try {
  if (count < 4) throw std::invalid_argument("usage: probe_model FOLDER OUT ID...");
  shoal::write_logits(arguments[1], arguments[2], shoal::example_of({arguments + 3, arguments + count}));
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
