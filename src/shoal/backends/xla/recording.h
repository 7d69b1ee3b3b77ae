// Operations that have been asked for and not yet run.
#pragma once

#include <boost/pfr/core.hpp>
#include <unordered_map>

#include "shoal/backends/xla/lowering.h"

namespace shoal::xla {

// Calls visit(leaf) for each tensor, number and string in an operation, and for the size of each list.
// Fields are found by reflection, so that none can be left out.
template <class T, class Visit>
void for_each_leaf(T& value, const Visit& visit) {
  if constexpr (std::is_aggregate_v<T>) {
    boost::pfr::for_each_field(value, [&](auto& field) { for_each_leaf(field, visit); });
  } else if constexpr (requires { value.emplace_back(); }) {
    size_t size = value.size();
    visit(size);
    for (auto& item : value) for_each_leaf(item, visit);
  } else {
    visit(value);
  }
}

class Recording {
 public:
  // Holds no tensor, so it cannot keep a value alive that its caller has let go.
  template <class Op>
  void add(Op op) {
    key_ += Op::kName;
    for_each_leaf(op, [this](auto& leaf) { note(leaf); });
    steps_.emplace_back([op = std::move(op)](Lowering& lowering) { lower(lowering, op); });
  }

  bool is_empty() const { return steps_.empty(); }
  bool uses(const Slot& slot) const { return variables_.contains(&slot); }
  const std::vector<std::shared_ptr<Slot>>& slots() const { return slots_; }

  // Recordings with equal keys have equal modules.
  std::string key() const;
  Module lowered(const Target& target) const;

 private:
  void note(Tensor& tensor);
  void note(const std::string& text);
  static void note(const Group& /*of_one*/) {}
  template <class Number>
    requires std::is_scalar_v<Number>
  void note(Number number) {
    key_.append(reinterpret_cast<const char*>(&number), sizeof(number));
  }

  std::vector<std::function<void(Lowering&)>> steps_;
  std::vector<std::shared_ptr<Slot>> slots_;
  std::unordered_map<const Slot*, Tensor> variables_;
  std::string key_;
};

}  // namespace shoal::xla
