#include "shoal/parallel/sharding_rules.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "shoal/base/error.h"
#include "shoal/base/path_pattern.h"
#include "shoal/nn/lora.h"

namespace shoal {
namespace {

class RuleMaker {
 public:
  RuleMaker(Model& model, const Mesh& mesh, const SpecOverrides& overrides, bool gathers_inputs)
      : model_(model), mesh_(mesh), overrides_(overrides), gathers_inputs_(gathers_inputs) {}

  std::vector<ParameterRule> make() {
    ParameterSet& set = model_.parameters();
    for (std::deque<Parameter>* list : {&set.base, &set.adapters}) {
      for (Parameter& parameter : *list) {
        index_[&parameter] = rules_.size();
        rules_.push_back({&parameter, {std::vector<AxisNames>(parameter.shape.size())}});
      }
    }
    locate_base();
    for (ParameterRule& rule : rules_) {
      if (rule.parameter->role == Parameter::Role::table) rule_table(rule);
    }
    for (const LinearSite& site : set.linears) rule_layer(site);
    for (const LinearSite& site : set.tables) rule_table_adapters(site);
    for (const Parameter& parameter : set.base) {
      if (parameter.shape.size() != 2) rule_vector(rule_of(&parameter));
    }
    for (const auto& [pattern, spec] : overrides_) {
      if (!used_.contains(pattern)) {
        fail_input("--shard: '{}' names no parameter; they are like {}", pattern,
                   set.linears[0].weight->name);
      }
    }
    return std::move(rules_);
  }

 private:
  ParameterRule& rule_of(const Parameter* parameter) { return rules_[index_.at(parameter)]; }

  // Parameters are declared in the order in which they are used.
  void locate_base() {
    const std::vector<Block>& blocks = model_.blocks();
    int64_t at = ParameterRule::kEmbedding;
    for (const Parameter& parameter : model_.parameters().base) {
      const std::string name = name_in_base(parameter);
      const auto is_in = [&](int64_t block) {
        return block < std::ssize(blocks) && lies_under(name, blocks[block].path);
      };
      if (is_in(at + 1) || (at + 1 == std::ssize(blocks) && !is_in(at))) ++at;
      ParameterRule& rule = rule_of(&parameter);
      rule.block = at;
      rule.follows_embedding = model_.is_of_share(name);
      if (at >= 0 && is_in(at)) rule.branch = blocks[at].branch_with(name);
    }
  }

  // `fsdp` takes the rows if `model` leaves them, since a rank can then read its part of a file in one piece.
  void rule_matrix(ParameterRule& rule, bool splits) {
    splits = splits && mesh_.size_along({"model"}) > 1;
    if (splits) rule.spec.dimensions[rule.model_dimension] = {"model"};
    if (mesh_.size_along({"fsdp"}) > 1 && rule.parameter->role != Parameter::Role::exact)
      rule.spec.dimensions[splits && rule.model_dimension == 0 ? 1 : 0] = {"fsdp"};
    override(rule);
  }

  void rule_vector(ParameterRule& rule) {
    if (rule.parameter->split.divides != Divides::nothing) {
      rule.split = rule.parameter->split;
      rule.model_dimension = 0;
      // With its branch, which --shard may have left whole.
      const auto splits_branch = [&](const ParameterRule& other) {
        return other.branch == rule.branch && is_split(*other.parameter);
      };
      if (std::ranges::any_of(rules_, splits_branch)) rule.spec.dimensions[0] = {"model"};
    }
    override(rule);
  }

  void rule_table(ParameterRule& rule) {
    const bool is_vocabulary = rule.parameter == &model_.token_table() || rule.parameter == &model_.head();
    if (is_vocabulary) {
      rule.split = {Divides::vocabulary};
      rule.model_dimension = 0;
    }
    rule_matrix(rule, is_vocabulary);
  }

  void rule_layer(const LinearSite& site) {
    ParameterRule& weight = rule_of(site.weight);
    const int outputs = site.transposed() ? 1 : 0;
    const Divides divides = site.split.divides;
    weight.split = site.split;
    weight.expert = site.expert;
    if (site.split.of_inputs && gathers_inputs_)
      weight.gathered = std::exchange(weight.split, {Divides::outputs});
    if (divides != Divides::nothing) weight.model_dimension = weight.split.of_inputs ? 1 - outputs : outputs;
    // With too few KV heads to go round, every rank computes them all.
    const bool is_scarce =
        divides == Divides::kv_heads &&
        model_.config().layers[weight.block].attention.kv_heads < mesh_.size_along({"model"});
    rule_matrix(weight, divides != Divides::nothing && !is_scarce);

    follow_outputs(site.bias, weight, outputs);
    for (const LoraParameters& adapter : site.adapters) {
      if (adapter.a == nullptr) continue;
      follow(rule_of(adapter.a), 1, weight, 1 - outputs);
      follow(rule_of(adapter.b), 0, weight, outputs);
      follow_outputs(adapter.magnitudes, weight, outputs);
    }
  }

  // They are never gathered, so the embedding and the head can share them wherever their tables lie.
  void rule_table_adapters(const LinearSite& site) {
    const ParameterRule& table = rule_of(site.weight);
    for (const LoraParameters& adapter : site.adapters) {
      follow_outputs(adapter.b, table, 0);
      if (!site.is_embedding) follow_outputs(adapter.magnitudes, table, 0);
      for (const Parameter* parameter : {adapter.a, adapter.b, adapter.magnitudes, adapter.rows}) {
        if (parameter == nullptr) continue;
        const bool is_tied = model_.parameters().is_tied(*parameter);
        if (is_tied && is_split(model_.token_table()) != is_split(model_.head()))
          fail_input(
              "--shard: the adapter ties the head to the embedding, so `model` must split both or neither");
        rule_of(parameter).block =
            site.is_embedding || is_tied ? ParameterRule::kEmbedding : std::ssize(model_.blocks());
        rule_of(parameter).adapts_head = !site.is_embedding;
        rule_of(parameter).follows_embedding = table.follows_embedding;
      }
    }
  }

  bool is_split(const Parameter& parameter) {
    return std::ranges::count(rule_of(&parameter).spec.all_axes(), "model") > 0;
  }

  // Its first dimension is split by `model` as the weight's outputs are, and by nothing else.
  void follow_outputs(const Parameter* parameter, const ParameterRule& weight, int outputs) {
    if (parameter == nullptr) return;
    follow(rule_of(parameter), 0, weight, outputs);
    std::erase_if(rule_of(parameter).spec.dimensions[0],
                  [](const std::string& axis) { return axis != "model"; });
  }

  // Splits one of its dimensions as the weight's of the same size is split.
  static void follow(ParameterRule& rule, int dimension, const ParameterRule& weight, int weight_dimension) {
    rule.block = weight.block;
    rule.branch = weight.branch;
    rule.expert = weight.expert;
    rule.follows_embedding = weight.follows_embedding;
    rule.spec.dimensions[dimension] = weight.spec.dimensions[weight_dimension];
    if (weight.model_dimension != weight_dimension) return;
    rule.split = weight.split;
    rule.model_dimension = dimension;
  }

  void override(ParameterRule& rule) {
    const std::string whole_name = name_in_base(*rule.parameter);
    const std::string_view name = whole_name;
    const std::string_view layer = name.ends_with(".weight") ? name.substr(0, name.rfind('.')) : name;
    const SpecOverrides::value_type* best = nullptr;
    for (const auto& entry : overrides_) {
      if (!matches_path(entry.first, name) && !matches_path(entry.first, layer)) continue;
      used_.insert(entry.first);
      if (best == nullptr || entry.first.size() >= best->first.size()) best = &entry;
    }
    if (best == nullptr) return;
    best->second.check(mesh_, rule.parameter->shape, fmt::format("--shard for {}", name));
    for (size_t d = 0; d < rule.spec.dimensions.size(); ++d) {
      rule.spec.dimensions[d] = best->second.axes_of(d);
      std::erase_if(rule.spec.dimensions[d],
                    [&](const std::string& axis) { return mesh_.size_along({axis}) == 1; });
    }
  }

  Model& model_;
  const Mesh& mesh_;
  const SpecOverrides& overrides_;
  bool gathers_inputs_;
  std::vector<ParameterRule> rules_;
  std::unordered_map<const Parameter*, size_t> index_;
  std::set<std::string> used_;
};

}  // namespace

std::vector<ParameterRule> sharding_rules(Model& model, const Mesh& mesh, const SpecOverrides& overrides,
                                          bool gathers_inputs) {
  return RuleMaker(model, mesh, overrides, gathers_inputs).make();
}

}  // namespace shoal
