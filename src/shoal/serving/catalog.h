// The models that a request may name. Adapters may come and go.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "shoal/grammar/grammar.h"
#include "shoal/serving/options.h"

namespace shoal::serving {

// Usable from many threads at once. A request keeps it until it is answered.
class Served : public ServedName {
 public:
  Served(ServedName model, uint64_t serial) : ServedName(std::move(model)), serial(serial) {}

  const GrammarVocabulary& vocabulary() const;

  // No other model of this server has had it, as one may have had the adapter's index.
  uint64_t serial;

 private:
  // Built by the first request that needs it.
  mutable std::once_flag has_vocabulary_;
  mutable std::unique_ptr<GrammarVocabulary> vocabulary_;
};

// Usable from many threads at once. Every fault is a ParameterError.
class Catalog {
 public:
  explicit Catalog(const ServiceOptions& options);

  std::vector<std::shared_ptr<const Served>> all() const;
  // The default if there is no name, or if there can be no other.
  std::shared_ptr<const Served> named(const std::optional<std::string>& name) const;

  // Requests under way keep the adapter that they began with.
  std::shared_ptr<const Served> load(const std::string& name, const std::string& path, bool may_replace);
  void drop(const std::string& name);

 private:
  void check_changeable(const std::string& name) const;

  std::shared_ptr<AdapterLoader> loader_;
  size_t fixed_;         // how many came with the start
  std::mutex changing_;  // held through a load, which takes time
  uint64_t serials_ = 0;
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<const Served>> models_;
};

}  // namespace shoal::serving
