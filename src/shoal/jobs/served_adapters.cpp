#include "shoal/jobs/served_adapters.h"

#include <algorithm>

#include "shoal/base/wording.h"
#include "shoal/loading/base_fingerprint.h"
#include "shoal/loading/data_options.h"

namespace shoal {
namespace {

struct OpenedAdapter {
  Adapter adapter;
  serving::ServedName served;
  bool has_own_text = false;
};

// The adapter keeps the template, system message and stop tokens that it was trained with.
OpenedAdapter open_to_add(const ServingJob& job, const std::string& name, const std::string& path,
                          int64_t index, const Recipe& recipe, Reporter& reporter) {
  const std::string base = job.source().base.name.empty() ? recipe.model : job.source().base.pinned();
  const ModelSource source = open_model(path, base, files_to_run(recipe), reporter);
  if (!source.adapter) fail_input("it is a whole model, not a LoRA adapter");
  if (recipe.base.empty()) check_base(source);
  const bool has_own_text = recipe.tokenizer.empty() && has_tokenizer(source.text_folder);
  TextCodec codec = has_own_text ? TextCodec::load(source.text_folder, chat_options(recipe)) : job.codec();
  if (codec.tokenizer().size() != job.codec().tokenizer().size())
    fail_input("its tokenizer is not the model's");
  return {*source.adapter,
          {name, static_cast<int32_t>(index), std::move(codec), generation_defaults(recipe, source)},
          has_own_text};
}

// The files may then change, as they do when a run goes on.
void copy_into_memory(Adapter& adapter) {
  for (auto& [path, layer] : adapter.layers) {
    for (HostTensor* tensor : {&layer.a, &layer.b, &layer.magnitudes, &layer.rows}) {
      if (is_given(*tensor)) *tensor = computed(*tensor).copied_as(tensor->dtype);
    }
  }
}

class FolderLoader final : public serving::AdapterLoader {
 public:
  FolderLoader(const ServingJob& job, Recipe recipe, Engine& engine, std::shared_ptr<ServingRanks> ranks,
               uint64_t memory)
      : job_(job), recipe_(std::move(recipe)), engine_(engine), ranks_(std::move(ranks)), memory_(memory) {}

  serving::ServedName load(const std::string& name, const std::string& path) override {
    free_unheld();
    int64_t index = job_.adapters();
    while (loaded_.contains(index)) ++index;
    if (std::ssize(loaded_) == kMostLoadedAdapters)
      fail_input("{} adapters are loaded, which is the limit; drop one first", kMostLoadedAdapters);
    Reporter quiet;
    OpenedAdapter opened = open_to_add(job_, name, model_argument(path), index, recipe_, quiet);
    const auto adapter = std::make_shared<Adapter>(job_.fitted_adapter(opened.adapter));
    const uint64_t bytes = bytes_to_serve(*adapter, index, opened.has_own_text);
    check_room(bytes);
    copy_into_memory(*adapter);
    engine_.between_steps([ranks = ranks_, index, adapter] { ranks->set_adapter(index, *adapter); });
    opened.served.hold = std::make_shared<int64_t>(index);
    loaded_[index] = {opened.served.hold, bytes};
    return std::move(opened.served);
  }

  void free_unheld() override {
    std::erase_if(loaded_, [&](const auto& entry) {
      if (!entry.second.hold.expired()) return false;
      engine_.between_steps([ranks = ranks_, index = entry.first] { ranks->set_adapter(index, {}); });
      return true;
    });
  }

 private:
  struct Loaded {
    std::weak_ptr<const void> hold;
    uint64_t bytes = 0;
  };

  // One message for all that is outside or missing, so that a client learns nothing of other folders.
  std::string model_argument(const std::string& path) const {
    namespace fs = std::filesystem;
    std::error_code error;
    const Path root = fs::canonical(recipe_.adapter_dir, error);
    for (const size_t end : {path.size(), std::min(path.rfind('@'), path.size())}) {
      const Path folder = fs::canonical(root / path.substr(0, end), error);
      const bool is_inside = !error && !root.empty() && path.find('\0') == std::string::npos &&
                             std::ranges::mismatch(root, folder).in1 == root.end();
      const std::string checkpoint = path.substr(end);
      if (is_inside && fs::is_directory(folder, error) &&
          (is_run_folder(folder) ? checkpoint.find('/') == std::string::npos
                                 : checkpoint.empty() && path_exists(folder / kAdapterConfigFile)))
        return folder.string() + checkpoint;
    }
    fail_input("there is no run or adapter '{:.200}' within the server's --adapter-dir", path);
  }

  // The values are held twice: for the ranks, and for any that take their place.
  uint64_t bytes_to_serve(const Adapter& adapter, int64_t index, bool has_own_text) const {
    constexpr uint64_t kForEachToken = 300;
    constexpr uint64_t kForEachTensor = 3000;
    uint64_t bytes = has_own_text ? kForEachToken * job_.config().vocabulary : 0;
    for (const auto& [name, tensor] : adapter_tensors(adapter, index))
      bytes +=
          kForEachTensor + byte_size_of(tensor.dtype, tensor.shape) + byte_size_of(DType::f32, tensor.shape);
    return bytes;
  }

  void check_room(uint64_t bytes) const {
    uint64_t left = memory_;
    for (const auto& [index, loaded] : loaded_) left -= loaded.bytes;
    if (bytes <= left) return;
    fail_input(
        "it needs {} of memory, and {} is left for adapters; drop another, or start the server with more "
        "--memory",
        human_bytes(bytes), human_bytes(left));
  }

  const ServingJob& job_;
  Recipe recipe_;
  Engine& engine_;
  std::shared_ptr<ServingRanks> ranks_;
  uint64_t memory_;
  std::map<int64_t, Loaded> loaded_;  // by index
};

}  // namespace

std::vector<serving::ServedName> served_names(ServingJob& job, const Recipe& recipe, Reporter& reporter) {
  std::vector<serving::ServedName> names = {{recipe.name.empty() ? recipe.model : recipe.name,
                                             job.source().adapter ? 0 : kNoAdapter, job.codec(),
                                             generation_defaults(recipe, job.source())}};
  for (const auto& [name, path] : recipe.adapter) {
    if (name.empty() || std::ranges::count(names, name, &serving::ServedName::name) > 0)
      fail_input("--adapter {}={} needs a name that neither the model nor another adapter has", name, path);
    try {
      OpenedAdapter opened = open_to_add(job, name, path, job.adapters(), recipe, reporter);
      job.add_adapter(opened.adapter);
      names.push_back(std::move(opened.served));
    } catch (const InputError& error) {
      fail_input("--adapter {}={}: {}", name, path, error.what());
    }
  }
  return names;
}

void check_adapter_dir(const Recipe& recipe) {
  if (std::error_code error; !std::filesystem::is_directory(recipe.adapter_dir, error))
    fail_input("--adapter-dir {} is not a folder", recipe.adapter_dir.string());
}

std::shared_ptr<serving::AdapterLoader> adapter_loader(const ServingJob& job, const Recipe& recipe,
                                                       Engine& engine, std::shared_ptr<ServingRanks> ranks,
                                                       uint64_t memory) {
  return std::make_shared<FolderLoader>(job, recipe, engine, std::move(ranks), memory);
}

}  // namespace shoal
