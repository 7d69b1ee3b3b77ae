// Files of rows to batches of examples, for training, evaluation and `shoal data`.
//
//   Dataset data = Dataset::for_training(options, context);
//   std::optional<DataScan> scan = data.scan();  // on a resume: compare fingerprint() with the saved scan's
//   std::optional<Dataset> valid = data.validation(files, run / "valid.jsonl");
//   TrainingStream stream = data.batches(batch_size, saved_position);
//   while (std::optional<DataBatch> batch = stream.next()) ...
//
// A broken row is an InputError that names its file and line, from whichever call meets it first. So is a
// file that has changed since the Dataset was made.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "shoal/base/error.h"
#include "shoal/base/files.h"
#include "shoal/data/counts.h"
#include "shoal/data/example.h"
#include "shoal/data/options.h"

namespace shoal {

class BatchQueue;
struct Corpus;
class RowCutter;

// The data does not give, at a saved position, the examples that it gave when that was saved.
class OtherRows : public InputError {
 public:
  using InputError::InputError;
};

// The examples of one optimiser step. Each but a prompt has at least one target.
struct DataBatch {
  std::vector<Example> examples;
  std::string position;                   // after this batch: a small JSON text for Dataset::batches()
  std::map<std::string, double> figures;  // what a source that makes the examples adds to the step's
};

// Goes round the data without end, prepared ahead on a thread of its own. An epoch's last batch may be short.
class TrainingStream {
 public:
  ~TrainingStream();
  TrainingStream(TrainingStream&&) noexcept = default;

  // Gives nothing once the stop flag is set, or, after a warning, when standard input has ended and was too
  // large to keep for another round. Either way the caller should save and finish.
  std::optional<DataBatch> next();

  // For data that no scan has counted: warns as a scan does, of the rows read so far. No row counts twice.
  void warn_of_losses();

 private:
  friend class Dataset;
  TrainingStream(std::shared_ptr<const Corpus> corpus, int64_t batch_size, std::string_view position);

  std::shared_ptr<BatchQueue> queue_;
  std::thread thread_;
};

// One pass in file order. Weights are ignored.
class ExampleStream {
 public:
  ~ExampleStream();

  // As a batch's. Gives nothing at the end, or once the stop flag is set.
  // Throws InputError if the data ends without a single example.
  std::optional<Example> next();

  // Of what next() has given and passed over so far.
  DataCounts counts() const;

 private:
  friend class Dataset;
  explicit ExampleStream(std::shared_ptr<const Corpus> corpus);

  std::shared_ptr<const Corpus> corpus_;
  size_t source_ = 0;
  std::unique_ptr<RowCutter> cutter_;  // of that source, once it is begun
  DataCounts earlier_sources_;
  std::vector<Example> ready_;
};

// An example as `shoal data` shows it: labels[i] is input_ids[i] or kNoTarget, and is predicted from the ids
// before it. Where the last input has a target, as in a packed row, that target is shown as one more id.
struct ShownRow {
  std::vector<int32_t> input_ids;
  std::vector<int32_t> labels;
  std::string_view side;  // "chosen" or "rejected", in a pair
};

struct DataPreview {
  DataCounts counts;
  std::vector<ShownRow> rows;
  std::string kind;  // of row, or "mixed"
  std::vector<std::string> unused_columns;
};

enum class ScanDepth : uint8_t {
  count,  // tokenises everything
  // Checks each row's shape, and tokenises only a sample of the unpacked rows and, to find seq_len, those
  // with enough bytes to be the longest. Much quicker, for a run with a given number of steps.
  check,
};

// What data looks like, going by its first row.
enum class DataLook : uint8_t { unknown, answered, pairs, unanswered };

// Immutable and cheap to copy. Its streams may outlive it.
class Dataset {
 public:
  // Both find the files but read no rows. They throw InputError for a bad option or a path with no data.
  static Dataset for_training(const DataOptions& options, const DataContext& context);
  // Reads a folder's last split, holds nothing out, and cuts long text into windows so that none is lost.
  static Dataset for_evaluation(const DataOptions& options, const DataContext& context);

  // Whether a source is standard input, whose length is unknown: training then needs a number of steps.
  bool is_stream() const;

  const DataOptions& options() const;
  // Unknown for a stream, which this would use up. Throws InputError if the first row fits no kind.
  DataLook look() const;

  // The same data with its length settled, which must be no less than a scan's seq_len.
  Dataset with_seq_len(int64_t seq_len) const;

  // The same rows for evaluation, as prompts with known answers. None is longer than `most_tokens`.
  Dataset as_questions(int64_t most_tokens) const;
  // About how many examples of this many tokens training keeps in memory.
  int64_t examples_held(int64_t tokens) const;

  // The size of the files as stored, for choosing a ScanDepth.
  uint64_t bytes() const;

  // Of the files' bytes and the sources' weights; not of names or times. Costs one read of the files.
  // Standard input is left out: batches() checks it against the position instead.
  uint64_t fingerprint() const;

  // Reads every file, reporting progress, and warns of what is cut, dropped or skipped. Standard input is
  // not read, so a stream's scan is never `counted`. Gives nothing if stopped. Throws InputError if a source
  // has no example.
  std::optional<DataScan> scan(ScanDepth depth = ScanDepth::count) const;

  // As scan(), for a new run: also throws InputError if a source would lose most of its rows as too long.
  std::optional<DataScan> scan_for_new_run(ScanDepth depth) const;

  // As validation(), but nothing under `valid_fraction`.
  std::optional<Dataset> given_validation() const;

  // The data to validate on, as by for_evaluation(): `valid_data`, else the rows that `valid_fraction` holds
  // out, which this call writes to `held_out_path`, else the folders' valid files, else nothing.
  // Nothing, too, if stopped.
  std::optional<Dataset> validation(FileSystem& files, const Path& held_out_path) const;

  // From the start, or from a batch's position: the later batches are then the same as they were, on any
  // machine. If the rows at the position have changed, next() throws OtherRows.
  TrainingStream batches(int64_t batch_size, std::string_view position = {}) const;

  ExampleStream examples() const;

  // Counts everything, standard input too, and keeps the first rows in file order. Gives nothing if stopped.
  std::optional<DataPreview> preview(int64_t rows) const;

 private:
  explicit Dataset(std::shared_ptr<const Corpus> corpus) : corpus_(std::move(corpus)) {}

  std::shared_ptr<const Corpus> corpus_;
};

}  // namespace shoal
