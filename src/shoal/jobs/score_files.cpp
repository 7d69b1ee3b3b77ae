#include "shoal/jobs/score_files.h"

#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/data/readers/data_files.h"
#include "shoal/data/readers/record_reader.h"
#include "shoal/hub/dataset_address.h"
#include "shoal/score/answers.h"
#include "shoal/score/labels.h"

namespace shoal {
namespace {

std::unique_ptr<score::Metric> metric_of(const ScoreJob& job) {
  const std::vector<std::string> names = {"tool-use", "exact-match", "number", "binary"};
  if (job.metric == "exact-match") return score::make_exact_match(job.cleaning);
  if (job.metric.empty()) fail_input("no metric given; the metrics are {}", comma_list(names));
  if (std::ranges::count(names, job.metric) == 0) {
    const std::string hint = did_you_mean(job.metric, names);
    fail_input("unknown metric '{}'{}", job.metric,
               hint.empty() ? "; the metrics are " + comma_list(names) : hint);
  }
  if (job.cleaning != score::TextCleaning())
    fail_input("--extract, --ignore-case and --ignore-punctuation are for exact-match, not {}", job.metric);
  return job.metric == "binary" ? score::make_binary() : score::make_reply_metric(job.metric);
}

Json score_together(const ScoreJob& job, const std::string& name, const std::vector<Path>& files,
                    Reporter& reporter) {
  const std::unique_ptr<score::Metric> metric = metric_of(job);
  const std::vector<std::string> columns = metric->columns();
  RecordReader reader(files, {columns, parse_column_renames(job.columns, columns), job.encoding}, reporter);
  std::optional<Record> record = reader.next();
  if (!record) fail_input("there are no records in {}", name);
  score::LabelTally labels;
  Json wrong = Json::array();
  for (; record; record = reader.next()) {
    try {
      if (record->plain_text) fail_input("this is plain text; records are JSONL, JSON, CSV or Parquet");
      const std::optional<score::Verdict> verdict = metric->add(*record->columns);
      if (verdict && job.metric == "exact-match") labels.add(*verdict);
      if (!verdict || verdict->is_right || std::ssize(wrong) >= job.wrong_rows) continue;
      wrong.push_back({{"place", record->place},
                       {"prompt", score::shown_prompt(*record->columns)},
                       {"target", verdict->target},
                       {"answer", verdict->written}});
    } catch (const InputError& error) {
      fail_input("{}: {}", record->place, error.what());
    }
  }
  Json scores = metric->result(reporter);
  scores.update(labels.result());
  if (job.metric != "binary") scores["wrong"] = std::move(wrong);
  return scores;
}

}  // namespace

Json score_files(const ScoreJob& job, Reporter& reporter) {
  metric_of(job);  // a missing metric is the first thing to tell of
  if (job.files.empty()) fail_input("no file given; name one after '{}'", job.metric);
  Json scores = Json::object();
  for (const std::string& source : job.files) {
    const std::vector<Path> files = find_evaluation_files(source, reporter);
    if (files.size() == 1 || path_exists(source) || is_hub_address(source)) {
      scores[source] = score_together(job, source, files, reporter);
      continue;
    }
    for (const Path& file : files)
      scores[file.string()] = score_together(job, file.string(), {file}, reporter);
  }
  return scores;
}

}  // namespace shoal
