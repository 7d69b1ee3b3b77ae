#include "shoal/data/rows/survey.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "shoal/base/wording.h"

namespace shoal {
namespace {

// A file whose every row has keys of its own must not fill the screen or the memory.
constexpr size_t kMostFacts = 40;
constexpr size_t kMostUnusedColumns = 200;

}  // namespace

bool RowSurvey::is_new(const std::string& fact) {
  return said_.size() < kMostFacts && said_.insert(fact).second;
}

void RowSurvey::add(const RowReading& reading, std::span<const std::string> notes, std::string_view source,
                    Reporter& reporter) {
  const std::scoped_lock lock(mutex_);
  kind_ = kind_.empty() || kind_ == reading.kind ? reading.kind : "mixed";
  if (reading.layout != std::exchange(last_layout_, reading.layout) && is_new(reading.layout))
    reporter.info(fmt::format("{}: reading {} rows: {}", source, reading.kind, reading.layout));
  used_.insert(reading.used_columns.begin(), reading.used_columns.end());

  std::vector<std::string> unused;
  for (const std::string& name : reading.unused_columns) {
    if (unused_.size() == kMostUnusedColumns || used_.contains(name) || std::ranges::count(unused_, name) > 0)
      continue;
    unused_.push_back(name);
    unused.push_back(fmt::format("{:.40}", name));
  }
  if (!unused.empty() && is_new(comma_list(unused)))
    reporter.info(fmt::format("{}: unused columns: {}", source, comma_list(unused)));
  for (const std::string& note : notes) {
    if (is_new(note)) reporter.info(fmt::format("{}: {}", source, note));
  }
}

std::string RowSurvey::kind() const {
  const std::scoped_lock lock(mutex_);
  return kind_;
}

std::vector<std::string> RowSurvey::unused_columns() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> names = unused_;
  std::erase_if(names, [&](const std::string& name) { return used_.contains(name); });
  return names;
}

}  // namespace shoal
