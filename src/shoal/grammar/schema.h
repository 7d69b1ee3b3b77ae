// JSON schemas to rules.
#pragma once

#include <deque>
#include <map>
#include <string>

#include "shoal/grammar/terms.h"

namespace shoal::grammar {

// Several schemas may be compiled into the same rules, and then share their limits.
class SchemaCompiler {
 public:
  explicit SchemaCompiler(Rules& rules);

  // A state that reads a valid value of one of `types`, and returns. Errors start with `name`.
  StateId compile(const Json& schema, Types types, const std::string& name);

 private:
  struct Job {
    const Json* schema;
    StateId state;
    std::string place;
    Types types = kAnyType;
  };

  // A null schema allows anything. The state is filled in later, which is what lets schemas be recursive.
  StateId value(const Json* schema, std::string_view step);
  void run(const Job& job);
  void add_alternatives(StateId state, Terms terms, int depth);
  void add_types(StateId state, const Terms& terms);

  StateId listed_value(const Terms& terms);
  StateId string(const Terms& terms);
  StateId array(const Terms& terms);
  StateId object(const Terms& terms);
  StateId member_value(StateId value, StateId next);
  StateId comma(StateId next);
  StateId spaced(StateId next) { return rules_->call(space_, next); }

  Rules* rules_;
  NumberRules numbers_;
  Budget budget_;
  std::optional<TermReader> reader_;
  std::deque<Job> jobs_;
  std::string place_;  // of the job in hand
  std::map<const Json*, StateId> values_;
  std::map<CountRange, StateId> strings_;
  std::map<const StringFormat*, StateId> formats_;
  StateId space_;
  StateId null_;
  StateId boolean_;
};

}  // namespace shoal::grammar
