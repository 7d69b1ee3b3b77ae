#include <algorithm>

#include "shoal/api/inspect_data.h"
#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/cli/commands.h"
#include "shoal/cli/printable.h"
#include "shoal/report/series.h"

namespace shoal {
namespace {

Json preview_json(const DataPreview& preview) {
  Json rows = Json::array();
  for (const ShownRow& row : preview.rows)
    rows.push_back({{"input_ids", row.input_ids}, {"labels", row.labels}});
  const DataCounts& counts = preview.counts;
  return {{"examples", counts.examples},   {"tokens", counts.tokens},   {"targets", counts.targets},
          {"truncated", counts.truncated}, {"dropped", counts.dropped}, {"bad_rows", counts.bad_rows},
          {"rows", std::move(rows)}};
}

// The brackets carry the meaning, so that it survives a pipe; colour only helps.
std::string marked_row(const ShownRow& row, const std::optional<Tokenizer>& tokenizer, const Stream& out) {
  std::optional<StreamDecoder> decoder;
  if (tokenizer) decoder.emplace(*tokenizer, /*skip_special=*/false);
  std::string marked;
  std::string stretch;
  for (size_t i = 0; i < row.input_ids.size(); ++i) {
    const bool is_last = i + 1 == row.input_ids.size();
    const bool is_target = row.labels[i] != kNoTarget;
    stretch += decoder ? decoder->push(row.input_ids[i]) : fmt::format(" {} ", row.input_ids[i]);
    if (is_last && decoder) stretch += decoder->finish();
    if (!is_last && is_target == (row.labels[i + 1] != kNoTarget)) continue;
    marked += is_target ? out.styled(Style::green, "⟦" + stretch + "⟧") : printable(stretch);
    stretch.clear();
  }
  return marked.ends_with('\n') ? marked : marked + "\n";
}

}  // namespace

int data_command(const Arguments& arguments, Console& console) {
  const auto [preview, tokenizer] = inspect_data(load_recipe(arguments.recipe), arguments.show, console);
  console.end_progress();
  const Stream out = Stream::output();
  if (arguments.json) {
    out.write_json(preview_json(preview));
    return 0;
  }
  int64_t number = 0;
  for (const ShownRow& row : preview.rows) {
    const auto targets = std::ssize(row.labels) - std::ranges::count(row.labels, kNoTarget);
    const std::string heading =
        fmt::format("── row {}: {} tokens, {} of them ⟦targets⟧", ++number, row.input_ids.size(), targets);
    out.write(fmt::format("{}\n{}\n", out.styled(Style::dim, heading), marked_row(row, tokenizer, out)));
  }
  const DataCounts& counts = preview.counts;
  out.write(fmt::format(
      "{} examples, {} tokens, {} targets; {} truncated, {} dropped{}\n", with_commas(counts.examples),
      with_commas(counts.tokens), with_commas(counts.targets), with_commas(counts.truncated),
      with_commas(counts.dropped),
      counts.bad_rows > 0 ? fmt::format(", {} bad rows skipped", with_commas(counts.bad_rows)) : ""));
  return 0;
}

}  // namespace shoal
