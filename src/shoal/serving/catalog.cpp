#include "shoal/serving/catalog.h"

#include <algorithm>

#include "shoal/base/wording.h"
#include "shoal/serving/parameters.h"

namespace shoal::serving {
namespace {

auto find_model(auto& models, const std::string& name) {
  return std::ranges::find_if(models, [&](const auto& model) { return model->name == name; });
}

[[noreturn]] void refuse_unknown(const std::string& param, const std::string& name,
                                 const std::vector<std::shared_ptr<const Served>>& models) {
  std::vector<std::string> names(models.size());
  std::ranges::transform(models, names.begin(), [](const auto& model) { return model->name; });
  throw ParameterError(param,
                       fmt::format("there is no model '{:.200}'; there are {}", name, comma_list(names)),
                       "model_not_found", 404);
}

}  // namespace

const GrammarVocabulary& Served::vocabulary() const {
  std::call_once(has_vocabulary_, [&] {
    vocabulary_ = std::make_unique<GrammarVocabulary>(codec.tokenizer(), codec.stop_tokens());
  });
  return *vocabulary_;
}

Catalog::Catalog(const ServiceOptions& options) : loader_(options.adapters), fixed_(options.models.size()) {
  for (const ServedName& model : options.models)
    models_.push_back(std::make_shared<Served>(model, serials_++));
}

std::vector<std::shared_ptr<const Served>> Catalog::all() const {
  const std::scoped_lock lock(mutex_);
  return models_;
}

std::shared_ptr<const Served> Catalog::named(const std::optional<std::string>& name) const {
  const std::scoped_lock lock(mutex_);
  if (!name || (fixed_ == 1 && !loader_)) return models_.front();
  const auto found = find_model(models_, *name);
  if (found == models_.end()) refuse_unknown("model", *name, models_);
  return *found;
}

void Catalog::check_changeable(const std::string& name) const {
  constexpr size_t kLongestName = 200;
  if (!loader_)
    throw ParameterError("", "adapters can be loaded and dropped only if the server has --adapter-dir",
                         "no_adapter_dir", 403);
  if (name.empty() || name.size() > kLongestName)
    refuse_parameter("lora_name", fmt::format("must have 1 to {} bytes", kLongestName));
  const auto found = find_model(models_, name);
  if (found != models_.end() && static_cast<size_t>(found - models_.begin()) < fixed_)
    refuse_parameter("lora_name", "is that of a model that the server was started with, which stays");
}

std::shared_ptr<const Served> Catalog::load(const std::string& name, const std::string& path,
                                            bool may_replace) {
  const std::scoped_lock change(changing_);
  check_changeable(name);
  const auto old = find_model(models_, name);
  if (old != models_.end() && !may_replace)
    refuse_parameter("lora_name", "is taken; drop that adapter first, or set 'load_inplace' to replace it");
  auto model = std::make_shared<const Served>(blaming("lora_path", [&] { return loader_->load(name, path); }),
                                              serials_++);
  {
    const std::scoped_lock lock(mutex_);
    (old != models_.end() ? *old : models_.emplace_back()) = model;
  }
  loader_->free_unheld();
  return model;
}

void Catalog::drop(const std::string& name) {
  const std::scoped_lock change(changing_);
  check_changeable(name);
  const auto found = find_model(models_, name);
  if (found == models_.end()) refuse_unknown("lora_name", name, models_);
  {
    const std::scoped_lock lock(mutex_);
    models_.erase(found);
  }
  loader_->free_unheld();
}

}  // namespace shoal::serving
