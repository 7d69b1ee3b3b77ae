// Fine-tunes a model on a mesh of four ranks with a loss of its own, then scores, runs and exports it.
//
//   sharded_training MODEL DATA OUT
#include <iostream>
#include <numeric>
#include <span>

#include "shoal/shoal.h"

namespace {

shoal::HostTensor tensor_of(std::vector<float> values, shoal::Shape shape) {
  const auto owner = std::make_shared<std::vector<float>>(std::move(values));
  const std::string_view bytes(reinterpret_cast<const char*>(owner->data()), owner->size() * sizeof(float));
  return {shoal::DType::f32, std::move(shape), bytes, owner};
}

// The mean square of the activations, and its gradient.
shoal::LossValue mean_square(const std::vector<shoal::TapOutline>& /*outlines*/,
                             const shoal::Activations& all) {
  const shoal::HostTensor& hidden = all.front();
  const std::span values(reinterpret_cast<const float*>(hidden.bytes.data()),
                         shoal::element_count(hidden.shape));
  const auto count = static_cast<float>(values.size());
  std::vector<float> gradient(values.begin(), values.end());
  for (float& value : gradient) value *= 2 / count;
  return {std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / count,
          {tensor_of(std::move(gradient), hidden.shape)}};
}

void show_sharded_tensor(const shoal::Mesh& mesh) {
  const shoal::HostTensor tensor = tensor_of(std::vector<float>(56), {8, 7});
  const shoal::DistributedTensor by_spec = mark_sharding(tensor, mesh, {{{"fsdp"}, {"model"}}});
  const shoal::DistributedTensor by_axis =
      distribute_tensor(tensor, mesh, {shoal::Replicate{}, shoal::Shard{1}});
  std::cout << "rank 1 holds " << shoal::to_string(by_spec.shards.at(1).shape) << " and "
            << shoal::to_string(by_axis.shards.at(1).shape) << "\n";
}

void fine_tune(const std::string& model, const std::string& data, const shoal::Path& out) {
  const shoal::Mesh mesh({2, 2}, {"fsdp", "model"});
  show_sharded_tensor(mesh);

  shoal::Recipe recipe{.model = model, .data = {data}, .steps = 4, .out = out / "run"};
  // The output projections are split by `model` alone; the rest follow their family's rules.
  distribute_module(recipe, mesh, [](const std::string& name, const shoal::Shape& /*shape*/) {
    return name.ends_with("o_proj.weight") ? std::optional(shoal::PartitionSpec::parse("none, model"))
                                           : std::nullopt;
  });
  mark_sharding(recipe, "embed_tokens", mesh, shoal::PartitionSpec::parse("fsdp, none"));

  const shoal::AuxiliaryLoss size{
      .name = "size", .taps = {"hidden_states.-1"}, .weight = 1e-4, .compute = mean_square};
  shoal::TrainingRun run(recipe, {.losses = {size}});
  while (const std::optional<shoal::StepRecord> record = run.step())
    std::cout << "step " << record->step << ": loss " << record->loss << ", size "
              << record->losses.at("size") << "\n";

  const shoal::Recipe tuned{.model = recipe.out, .data = {data}, .max_tokens = 8, .format = "hf"};
  std::cout << "perplexity " << evaluate_model(tuned).perplexity << "\n";
  shoal::Reporter silent;
  std::cout << "generated " << shoal::Generator(tuned, silent).complete("Hello").token_ids.size()
            << " tokens\n";
  std::cout << "exported " << export_model(tuned, out / "exported") << " bytes\n";
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw shoal::InputError("usage: sharded_training MODEL DATA OUT");
    fine_tune(argv[1], argv[2], argv[3]);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
    return 1;
  }
}
