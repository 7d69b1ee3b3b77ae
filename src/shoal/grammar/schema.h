// JSON schemas to rules.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "shoal/grammar/terms.h"
#include "shoal/text/reply_format.h"

namespace shoal::grammar {

// Several schemas may be compiled into the same rules, and then share their limits.
class SchemaCompiler {
 public:
  // With a `format`, each schema is a tool's parameters, and what is read is the arguments of a call.
  explicit SchemaCompiler(Rules& rules, const CallFormat* format = nullptr);

  // A state that reads a valid value of one of `types`, and returns. Errors start with `name`.
  StateId compile(const Json& schema, Types types, const std::string& name);

 private:
  using Syntax = CallFormat::Syntax;

  // What a value is to a call whose arguments are not JSON.
  enum class Level : uint8_t {
    kNested,
    kArguments,
    kArgument,
    kMixedArgument,  // bare text that would be taken for a number, an array or an object if it spelt one
  };

  enum class Escapes : uint8_t { kJson, kPython, kNone };

  // A way to write a string.
  struct Quotes {
    Escapes escapes;
    std::string_view mark;  // that ends it
  };

  struct Job {
    const Json* schema;
    StateId state;
    std::string place;
    Types types = kAnyType;
    Level level = Level::kNested;
  };

  // A null schema allows anything. The state is filled in later, which is what lets schemas be recursive.
  StateId value(const Json* schema, std::string_view step, Level level = Level::kNested);
  void run(const Job& job);
  void add_alternatives(StateId state, Terms terms, int depth);
  void add_types(StateId state, const Terms& terms);

  void add_listed_values(StateId state, const Terms& terms);
  StateId string(const Terms& terms);
  StateId array(const Terms& terms);
  StateId object(const Terms& terms);
  StateId member_value(StateId value, StateId next);
  StateId comma(StateId next);
  StateId spaced(StateId next) { return rules_->call(space_, next); }

  // What differs between the formats of calls, in call_values.cpp.
  bool is_in_tags() const { return syntax_ == Syntax::kTags && level_ >= Level::kArgument; }
  bool has_python_words() const { return syntax_ == Syntax::kTags || syntax_ == Syntax::kPython; }
  StateId unquoted(StateId value);
  std::vector<Quotes> quotes() const;
  StateId opening(const Quotes& quotes, StateId next);
  StateId closing(const Quotes& quotes);
  std::string_view barred_starts(const Terms& terms) const;
  StateId listed_strings(const Terms& terms, const std::vector<std::string>& strings, const Quotes& quotes);
  StateId other_string(const Terms& terms, const Quotes& quotes);
  StateId bare_value(const std::string& key, const Json* schema, const std::string& step, StateId next);
  StateId bare_object(const Terms& terms);

  Rules* rules_;
  const CallFormat* format_;
  Syntax syntax_;
  NumberRules numbers_;
  Budget budget_;
  std::optional<TermReader> reader_;
  std::deque<Job> jobs_;
  const Json* root_ = nullptr;
  std::string place_;             // of the job in hand
  Level level_ = Level::kNested;  // likewise
  std::map<std::pair<const Json*, Level>, StateId> values_;
  std::map<std::tuple<CountRange, const StringFormat*, std::string_view, Level, bool>, StateId>
      other_strings_;
  std::map<CountRange, StateId> strings_;
  std::map<const StringFormat*, StateId> formats_;
  StateId space_;
  StateId null_;
  StateId boolean_;
};

}  // namespace shoal::grammar
