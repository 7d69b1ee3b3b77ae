#include "shoal/data/pipeline/hold_out.h"

#include <algorithm>
#include <cmath>

#include "shoal/base/error.h"
#include "shoal/base/hash.h"

namespace shoal {
namespace {

bool is_drawn(uint64_t seed, uint64_t index, double fraction) {
  // Beyond this a run's length no longer fits a double's integers.
  constexpr double kSmallestFraction = 1e-15;
  if (fraction < kSmallestFraction) return false;
  const auto start_of = [&](uint64_t run) {
    return static_cast<uint64_t>(std::floor(static_cast<double>(run) / fraction));
  };
  auto run = static_cast<uint64_t>(static_cast<double>(index) * fraction);
  while (start_of(run) > index) --run;
  while (start_of(run + 1) <= index) ++run;
  const uint64_t length = start_of(run + 1) - start_of(run);
  return index == start_of(run) + (random_bits(seed, run) % length);
}

uint64_t hold_out_seed(const SourcePass& pass, const FedRecord& fed) {
  return random_bits(pass.seed(SourcePass::Seed::hold_out), fed.file);
}

// At least `size` bytes, up to a line end; failing one nearby, up to a space.
std::string_view first_passage(std::string_view text, size_t size) {
  const size_t line_end = text.substr(0, 4 * size).find('\n', size - 1);
  return text.substr(0, line_end != std::string_view::npos ? line_end + 1 : text.find(' ', size));
}

// The lines that one record adds to the file.
std::string held_out_lines(const SourcePass& pass, const FedRecord& fed) {
  if (!fed.fault.empty()) return "";
  const Json& columns = *fed.record.columns;
  if (!fed.record.plain_text && !is_held_out(pass, fed)) return "";
  try {
    const Row row = pass.corpus->rows.read(columns);
    if (row.is_labelled_bad) return "";
    if (!fed.record.plain_text) return pass.corpus->rows.standard_line(columns) + "\n";
    std::string lines;
    for (const std::string_view passage :
         split_plain_text(pass, fed, std::get<TextRow>(row.content).text).held_out) {
      lines += text_row_as_json(passage) + "\n";
    }
    return lines;
  } catch (const InputError&) {
    return "";  // the scan and the training stream meet the same row, and refuse or count it
  }
}

// Returns whether there were any.
bool append_held_out(const Corpus& corpus, WritableFile& file) {
  constexpr size_t kWriteBytes = 1 << 20;
  bool any = false;
  std::string lines;
  for (size_t source = 0; source < corpus.sources.size(); ++source) {
    const SourcePass pass = SourcePass::of(corpus, source);
    RecordFeed feed(pass);
    while (const std::optional<FedRecord> fed = feed.next()) {
      pass.check_stop();
      lines += held_out_lines(pass, *fed);
      any = any || !lines.empty();
      if (lines.size() >= kWriteBytes) file.append(std::exchange(lines, ""));
    }
    feed.check_files();
  }
  file.append(lines);
  return any;
}

}  // namespace

bool is_held_out(const SourcePass& pass, const FedRecord& row) {
  return is_drawn(hold_out_seed(pass, row), row.row, pass.options().valid_fraction);
}

SplitText split_plain_text(const SourcePass& pass, const FedRecord& chunk, std::string_view text) {
  // Long enough to give a model context; in a small file, short enough that there are many to draw from.
  constexpr size_t kLongPassage = 4096;
  constexpr size_t kShortPassage = 128;
  constexpr size_t kPassagesInSmallFile = 32;
  const bool is_small_file = chunk.record.first && chunk.record.last;
  const size_t size = is_small_file
                          ? std::clamp(text.size() / kPassagesInSmallFile, kShortPassage, kLongPassage)
                          : kLongPassage;
  const uint64_t seed = random_bits(hold_out_seed(pass, chunk), chunk.row);

  SplitText split;
  for (uint64_t index = 0; !text.empty(); ++index) {
    const std::string_view passage = first_passage(text, size);
    text.remove_prefix(passage.size());
    if (is_drawn(seed, index, pass.options().valid_fraction)) {
      split.held_out.push_back(passage);
    } else {
      split.kept += passage;
    }
  }
  return split;
}

void write_held_out(const Corpus& corpus, FileSystem& files, const Path& path) {
  const Path unfinished = Path(path) += ".shoal-partial";
  if (path.has_parent_path()) files.make_folders(path.parent_path());
  const std::unique_ptr<WritableFile> file = files.create(unfinished);
  const bool any = append_held_out(corpus, *file);
  file->sync();
  file->close();
  if (!any) {
    files.remove_all(unfinished);
    fail_input("--valid-fraction {} holds out none of so few rows; raise it, or give --valid-data",
               corpus.options.valid_fraction);
  }
  files.rename(unfinished, path);
}

}  // namespace shoal
