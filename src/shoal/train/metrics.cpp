#include "shoal/train/metrics.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <set>
#include <variant>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/formats/event_file.h"

namespace shoal {
namespace {

constexpr std::string_view kEventFilePrefix = "events.out.tfevents.";
constexpr std::string_view kEventFileSuffix = ".shoal";

using MetricsRecord = std::variant<StepRecord, ValidationRecord>;

std::string metric_text(double value) { return std::isfinite(value) ? fmt::to_string(value) : "null"; }

double metric_value(const Json& value) { return value.is_null() ? std::nan("") : value.get<double>(); }

std::string expert_load_text(const std::vector<std::vector<double>>& layers) {
  std::vector<std::string> lists;
  for (const std::vector<double>& shares : layers) {
    std::vector<std::string> texts(shares.size());
    // Six places keep the lines of a model with thousands of experts short.
    std::ranges::transform(shares, texts.begin(),
                           [](double share) { return metric_text(std::round(share * 1e6) / 1e6); });
    lists.push_back(fmt::format("[{}]", fmt::join(texts, ",")));
  }
  return fmt::format("[{}]", fmt::join(lists, ","));
}

// Every number of a line that has no field of its own.
std::map<std::string, double> figures_in(const Json& line, std::string_view prefix) {
  static const std::set<std::string> kFields = {"step",      "loss",   "aux_loss", "lr",
                                                "grad_norm", "tokens", "targets",  "computed_tokens",
                                                "seconds",   "score"};
  std::map<std::string, double> figures;
  for (const auto& [key, value] : line.items()) {
    if (!key.starts_with(prefix) || (!value.is_number() && !value.is_null())) continue;
    if (const std::string name = key.substr(prefix.size()); !kFields.contains(name))
      figures[name] = metric_value(value);
  }
  return figures;
}

std::string figures_text(const std::map<std::string, double>& figures, const std::string& prefix) {
  std::string text;
  for (const auto& [name, value] : figures)
    text += fmt::format(",{}:{}", dump_json(prefix + name), metric_text(value));
  return text;
}

ValidationRecord parse_validation_record(const Json& json) {
  ValidationRecord record{
      json.at("step"), metric_value(json.at("valid_loss")), {}, figures_in(json, "valid_")};
  if (json.contains("valid_score")) record.valid_score = metric_value(json.at("valid_score"));
  for (const Json& item : member(json, "answers"))
    record.answers.push_back(
        {item.at("prompt"), item.at("target"), item.at("answer"), metric_value(item.at("score"))});
  return record;
}

std::string metrics_event(const StepRecord& record, double wall_time) {
  std::vector<TaggedScalar> scalars;
  const auto add = [&](std::string tag, double value) {
    scalars.push_back({std::move(tag), static_cast<float>(value)});
  };
  add("train/loss", record.loss);
  if (record.aux_loss) add("train/aux_loss", *record.aux_loss);
  for (const auto& [name, value] : record.losses) add("losses/" + name, value);
  for (const auto& [name, value] : record.figures) add("train/" + name, value);
  add("train/lr", record.lr);
  add("train/grad_norm", record.grad_norm);
  if (record.seconds > 0) add("train/tokens_per_second", static_cast<double>(record.tokens) / record.seconds);
  for (size_t layer = 0; layer < record.expert_load.size(); ++layer) {
    const std::vector<double>& shares = record.expert_load[layer];
    if (!shares.empty()) add(fmt::format("busiest_expert/layer_{}", layer), std::ranges::max(shares));
  }
  return scalar_event(wall_time, record.step, scalars);
}

std::string metrics_event(const ValidationRecord& record, double wall_time) {
  std::vector<TaggedScalar> scalars = {{"valid/loss", static_cast<float>(record.valid_loss)}};
  if (record.valid_score) scalars.push_back({"valid/score", static_cast<float>(*record.valid_score)});
  for (const auto& [name, value] : record.figures)
    scalars.push_back({"valid/" + name, static_cast<float>(value)});
  return scalar_event(wall_time, record.step, scalars);
}

StepRecord parse_step_record(const Json& json) {
  StepRecord record{.step = json.at("step"),
                    .loss = metric_value(json.at("loss")),
                    .lr = metric_value(json.at("lr")),
                    .grad_norm = metric_value(json.at("grad_norm")),
                    .tokens = json.at("tokens"),
                    .targets = json.at("targets"),
                    .seconds = metric_value(json.at("seconds")),
                    .skipped = json.value("skipped", false),
                    .computed_tokens = json.value("computed_tokens", json.at("tokens").get<int64_t>()),
                    .figures = figures_in(json, "")};
  if (json.contains("aux_loss")) record.aux_loss = metric_value(json.at("aux_loss"));
  const Json losses = json.value("losses", Json::object());
  for (const auto& [name, value] : losses.items()) record.losses[name] = metric_value(value);
  if (!json.contains("expert_load")) return record;
  for (const Json& layer : json.at("expert_load")) {
    std::vector<double>& shares = record.expert_load.emplace_back();
    for (const Json& share : layer) shares.push_back(metric_value(share));
  }
  return record;
}

MetricsRecord parse_metrics_line(std::string_view line, std::string_view where) {
  const Json json = parse_json(line, where);
  try {
    if (json.contains("valid_loss")) return parse_validation_record(json);
    return parse_step_record(json);
  } catch (const Json::exception&) {
    fail_input("{}: not a step or validation record", where);
  }
}

// Calls `on_bad_line` from within the handler of the line's InputError.
std::vector<MetricsRecord> read_metrics_records(const Path& path, const std::function<void()>& on_bad_line) {
  const std::string text = read_file(path);
  std::vector<MetricsRecord> records;
  for (size_t start = 0, number = 1; start < text.size(); ++number) {
    const size_t end = std::min(text.find('\n', start), text.size());
    const std::string_view line = std::string_view(text).substr(start, end - start);
    start = end + 1;
    if (line.find_first_not_of(" \r") == std::string_view::npos) continue;
    try {
      records.push_back(parse_metrics_line(line, fmt::format("{}, line {}", path.string(), number)));
    } catch (const InputError&) {
      if (end < text.size()) on_bad_line();
    }
  }
  return records;
}

std::vector<MetricsRecord> records_up_to(const Path& path, int64_t step, Reporter& reporter) {
  if (step == 0 || !path_exists(path)) return {};
  int64_t bad_lines = 0;
  std::vector<MetricsRecord> records = read_metrics_records(path, [&] { ++bad_lines; });
  if (bad_lines > 0) reporter.warn(fmt::format("{}: dropped {} damaged line(s)", path.string(), bad_lines));
  std::erase_if(records, [&](const MetricsRecord& record) {
    return std::visit([&](const auto& each) { return each.step > step; }, record);
  });
  return records;
}

double seconds_spent(const MetricsRecord& record) {
  const auto* step = std::get_if<StepRecord>(&record);
  return step != nullptr && step->seconds > 0 ? step->seconds : 0;
}

double wall_time_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// The mirror is written afresh at each start: it then holds each step once, whichever reader opens it.
// Earlier steps are given the times they would have had in an unbroken run.
std::unique_ptr<WritableFile> start_event_file(FileSystem& files, const Path& folder,
                                               const std::vector<MetricsRecord>& records) {
  files.make_folders(folder);
  for (const std::string& name : list_folder(folder)) {
    if (name.starts_with(kEventFilePrefix) && name.ends_with(kEventFileSuffix))
      files.remove_all(folder / name);
  }
  double time = wall_time_now();
  auto file = files.create(folder / fmt::format("{}{:.6f}{}", kEventFilePrefix, time, kEventFileSuffix));
  for (const MetricsRecord& record : records) time -= seconds_spent(record);
  std::string events = event_file_header(time);
  for (const MetricsRecord& record : records) {
    time += seconds_spent(record);
    events += std::visit([&](const auto& each) { return metrics_event(each, time); }, record);
  }
  file->append(events);
  return file;
}

}  // namespace

std::string metrics_line(const StepRecord& record) {
  std::string line = fmt::format(R"({{"step":{},"loss":{})", record.step, metric_text(record.loss));
  if (record.aux_loss) line += R"(,"aux_loss":)" + metric_text(*record.aux_loss);
  line += figures_text(record.figures, "");
  line += fmt::format(R"(,"lr":{},"grad_norm":{},"tokens":{},"computed_tokens":{},"targets":{},"seconds":{})",
                      metric_text(record.lr), metric_text(record.grad_norm), record.tokens,
                      record.computed_tokens, record.targets, metric_text(record.seconds));
  if (record.skipped) line += R"(,"skipped":true)";
  if (!record.expert_load.empty()) line += R"(,"expert_load":)" + expert_load_text(record.expert_load);
  if (!record.losses.empty()) line += R"(,"losses":)" + dump_json(record.losses);
  return line + "}\n";
}

std::string metrics_line(const ValidationRecord& record) {
  std::string line =
      fmt::format(R"({{"step":{},"valid_loss":{})", record.step, metric_text(record.valid_loss));
  if (record.valid_score) line += R"(,"valid_score":)" + metric_text(*record.valid_score);
  line += figures_text(record.figures, "valid_");
  Json answers;
  for (const auto& [prompt, target, answer, score] : record.answers)
    answers.push_back({{"prompt", prompt}, {"target", target}, {"answer", answer}, {"score", score}});
  return line + (answers.is_null() ? "" : R"(,"answers":)" + dump_json(answers)) + "}\n";
}

Metrics read_metrics(const Path& path) {
  Metrics metrics;
  for (MetricsRecord& record : read_metrics_records(path, [] { throw; })) {
    if (auto* step = std::get_if<StepRecord>(&record)) {
      metrics.steps.push_back(std::move(*step));
    } else {
      metrics.validations.push_back(std::get<ValidationRecord>(record));
    }
  }
  return metrics;
}

MetricsLog::MetricsLog(FileSystem& files, Reporter& reporter, const RunPaths& run, int64_t resumed_step) {
  const std::vector<MetricsRecord> records = records_up_to(run.metrics(), resumed_step, reporter);
  std::string text;
  for (const MetricsRecord& record : records) {
    text += std::visit([](const auto& each) { return metrics_line(each); }, record);
    if (const auto* validation = std::get_if<ValidationRecord>(&record))
      last_validated_step_ = validation->step;
  }
  write_atomically(files, run.metrics(), text);
  lines_ = files.open_for_append(run.metrics());
  events_ = start_event_file(files, run.tensorboard(), records);
}

void MetricsLog::append(const StepRecord& record) {
  lines_->append(metrics_line(record));
  events_->append(metrics_event(record, wall_time_now()));
}

void MetricsLog::append(const ValidationRecord& record) {
  if (record.step == last_validated_step_) return;
  lines_->append(metrics_line(record));
  events_->append(metrics_event(record, wall_time_now()));
  last_validated_step_ = record.step;
}

void MetricsLog::sync() { lines_->sync(); }

}  // namespace shoal
