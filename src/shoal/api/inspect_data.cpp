#include "shoal/api/inspect_data.h"

#include <thread>

#include "shoal/api/data_options.h"
#include "shoal/base/json.h"
#include "shoal/hub/hub.h"

namespace shoal {
namespace {

Path text_folder(const std::string& model, Reporter& reporter) {
  if (model.empty()) fail_input("no model given; name a Hub id or a folder");
  if (std::filesystem::is_directory(model)) return model;
  const std::optional<HubId> id = parse_hub_id(model);
  if (!id) fail_input("{} is neither a folder nor a Hub id", model);
  return fetch_from_hub(*id, HubFiles::tokenizer, HubSettings::from_environment(), real_file_system(),
                        reporter)
      .folder;
}

}  // namespace

Tokenizer load_tokenizer(const Recipe& recipe, Reporter& reporter) {
  return Tokenizer::load(text_folder(recipe.tokenizer.empty() ? recipe.model : recipe.tokenizer, reporter));
}

DataInspection inspect_data(const Recipe& recipe, int64_t rows, Reporter& reporter) {
  const Path folder = text_folder(recipe.tokenizer.empty() ? recipe.model : recipe.tokenizer, reporter);
  const TextCodec codec = TextCodec::load(folder, chat_options(recipe));
  const Json config = std::filesystem::exists(folder / "config.json")
                          ? read_json_object(folder / "config.json")
                          : Json::object();
  const DataContext context = {
      .codec = codec,
      .vocab_size = config.value("vocab_size", codec.tokenizer().size()),
      .threads = static_cast<int>(recipe.threads.value_or(std::thread::hardware_concurrency())),
      .reporter = &reporter,
  };
  const int64_t max_positions = config.value("max_position_embeddings", config.value("n_positions", 0));
  return {Dataset::for_training(data_options(recipe, max_positions), context).preview(rows).value(),
          codec.tokenizer()};
}

}  // namespace shoal
