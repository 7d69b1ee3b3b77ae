// JSON schemas to rules.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "shoal/grammar/pattern_rules.h"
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

  // Where a value stands.
  enum class Level : uint8_t {
    kNested,
    kItem,       // in a list of unique items, where each value has one spelling
    kArguments,  // this and the rest: of a call whose arguments are not JSON
    kArgument,
    kMixedArgument,  // bare text that would be taken for a number, an array or an object if it spelt one
  };

  // A way to write a string.
  struct Quotes {
    Escapes escapes;
    std::string_view mark;  // that ends it

    auto operator<=>(const Quotes&) const = default;
  };

  struct Job {
    Schemas schemas;
    StateId state;
    std::string place;
    Types types = kAnyType;
    Level level = Level::kNested;
  };

  struct ObjectPlan {
    std::vector<Member> members;
    std::vector<OtherKeys> others;
    CountRange count;
    uint32_t lacking = 0;  // how many `minProperties` asks for beyond the required ones
    StateId end = kNoState;
  };

  // The state is filled in later, which is what lets schemas be recursive.
  StateId value(const Schemas& schemas, std::string_view step, Level level);
  Level nested() const { return level_ == Level::kItem ? Level::kItem : Level::kNested; }
  void promise(StateId state, uint32_t count, std::string_view keyword);
  void run(const Job& job);
  void add_alternatives(StateId state, Terms terms, int depth);
  void add_types(StateId state, const Terms& terms);

  StateId words(Types type);
  void add_listed_values(StateId state, const Terms& terms);
  void add_strings(StateId state, const Terms& terms);
  StateId string(const Terms& terms, const Quotes& quotes);
  StateId patterned_string(const Dfa& dfa, CountRange length, const Quotes& quotes, std::string_view barred);
  StateId array(const Terms& terms);
  StateId unique_items(const Terms& terms);
  StateId bracket(std::string_view text, bool is_watched, StateId next);
  StateId comma(StateId next);
  StateId spaced(StateId next) { return level_ == Level::kItem ? next : rules_->call(space_, next); }

  // In objects.cpp.
  StateId object(const Terms& terms);
  ObjectPlan plan_object(const Terms& terms);
  StateId first_key(const ObjectPlan& plan);
  bool add_other_members(const ObjectPlan& plan, StateId key);
  StateId after_member(const ObjectPlan& plan, StateId key, bool may_end);
  StateId named_key(const std::string& name, StateId next);
  StateId other_key(OtherKeys keys, bool has_one_spelling);
  StateId member_value(const std::string& key, const Schemas& schemas, const std::string& step, StateId next);

  // What differs between the formats of calls, in call_values.cpp.
  bool is_in_tags() const { return syntax_ == Syntax::kTags && level_ >= Level::kArgument; }
  bool has_python_words() const {
    return (syntax_ == Syntax::kTags || syntax_ == Syntax::kPython) && level_ != Level::kItem;
  }
  bool has_bare_keys() const { return syntax_ == Syntax::kGemma || level_ == Level::kArguments; }
  Level member_level(const std::string& key) const;
  StateId unquoted(StateId value);
  std::vector<Quotes> quotes() const;
  StateId opening(const Quotes& quotes, StateId next);
  StateId closing(const Quotes& quotes);
  std::string_view barred_starts(const Terms& terms) const;
  StateId listed_strings(const Terms& terms, const std::vector<std::string>& strings, const Quotes& quotes);
  StateId other_string(const Terms& terms, const Quotes& quotes);

  Rules* rules_;
  const CallFormat* format_;
  Syntax syntax_;
  NumberRules numbers_;
  PatternRules patterns_;
  Dfas dfas_;
  Budget budget_{1'000'000, "the schema is too large, or has too many combinations of alternatives"};
  std::optional<TermReader> reader_;
  std::deque<Job> jobs_;
  const Json* root_ = nullptr;
  std::string name_;
  std::string place_;             // of the job in hand
  Level level_ = Level::kNested;  // likewise
  std::map<std::pair<Schemas, Level>, StateId> values_;
  // By what they take, their quotes and level, and whether any start is barred.
  std::map<std::tuple<const Dfa*, CountRange, Quotes, Level, bool>, StateId> strings_;
  StateId space_;
  std::map<std::string_view, StateId> words_;
};

}  // namespace shoal::grammar
