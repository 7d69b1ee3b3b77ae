// The table of a recipe's settings: the one source of TOML keys, flags, help, ranges and resume rules.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "shoal/base/json_fwd.h"
#include "shoal/recipe/recipe.h"

namespace shoal {

// Bits of Setting::commands.
constexpr unsigned kTrainCommand = 1;
constexpr unsigned kEvalCommand = 2;
constexpr unsigned kRunCommand = 4;
constexpr unsigned kDataCommand = 8;
constexpr unsigned kTokenizeCommand = 16;
constexpr unsigned kGenerateCommand = 32;
constexpr unsigned kExportCommand = 128;
constexpr unsigned kServeCommand = 1024;
constexpr unsigned kNodeCommand = 1 << 14;
constexpr unsigned kNodesCommand = 1 << 15;
constexpr unsigned kDashboardCommand = 1 << 16;

enum class OnResume : uint8_t {
  fixed,       // may not change; keeps its saved value when left open
  may_grow,    // as fixed, but may become larger
  may_change,  // keeps its saved value when left open
  afresh,      // the saved value is ignored
};

// What a setting accepts, beyond its type.
struct Accepts {
  enum class Text : uint8_t {
    plain,
    path,    // relative to the recipe file
    model,   // as path, unless it is a Hub id
    commas,  // a list that may be written as one text
    choice,  // one of the words of `name`, which '|' separates
    size,    // "6GB", or a number of bytes
    mesh,    // "data=2,model=2", or a table of the same
    specs,   // partition specs by pattern
    json,    // an object; a new one is merged into the old
  };

  std::string_view name;  // stands for the value in help: "N", "PATH"
  Text text = Text::plain;
  double least = 0;
  double most = std::numeric_limits<double>::infinity();
  bool excludes_least = false;
  bool excludes_most = false;
};

struct Setting {
  using Member =
      std::variant<bool Recipe::*, std::optional<bool> Recipe::*, int64_t Recipe::*, double Recipe::*,
                   std::string Recipe::*, Path Recipe::*, std::optional<int64_t> Recipe::*,
                   std::optional<double> Recipe::*, std::optional<std::string> Recipe::*,
                   std::vector<std::string> Recipe::*, std::vector<double> Recipe::*, Pairs Recipe::*>;

  std::string_view key;
  Member member;
  Accepts accepts;
  unsigned commands = 0;
  std::string_view help;  // names the default only where the job or the command chooses it
  OnResume on_resume = OnResume::fixed;
  std::string_view alias;  // a second key

  bool is_switch() const;
  bool is_list() const;
  // Whether a run may write a value of its own into the recipe that it stores.
  bool is_chosen_by_run() const;

  // `help`, with the default of a plain Recipe added.
  std::string full_help() const;

  // Null when the setting is left open. Pairs are a list of "name=value".
  Json get(const Recipe& recipe) const;

  // Null restores the default. Throws InputError, starting with `where`, for a value that is not accepted.
  void set(Recipe& recipe, const Json& value, std::string_view where) const;

  // The value that text typed on a command line stands for; set() judges it.
  Json from_text(std::string_view text) const;

  // `value`, with the relative paths in it taken from `folder` and made absolute.
  Json anchored(const Json& value, const Path& folder) const;
};

struct SettingGroup {
  std::string_view title;
  std::span<const Setting> settings;
};

std::span<const SettingGroup> setting_groups();

// Those of every group, in order.
std::vector<const Setting*> all_settings();

// Takes '-' for '_'. Null for an unknown key.
const Setting* find_setting(std::string_view key);

// As did_you_mean over keys or flags, and also knows what other trainers call them.
std::string suggest_setting(std::string_view typed, const std::vector<std::string>& known);

// "--seq-len" for "seq_len".
std::string flag_name(std::string_view key);

}  // namespace shoal
