#include "shoal/data/pipeline/scan.h"

#include <fmt/format.h>

#include <algorithm>

#include "shoal/base/hash.h"
#include "shoal/data/pipeline/row_cutter.h"

namespace shoal {
namespace {

uint64_t stored_size(const Path& file) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(file, error);
  return error ? 0 : size;
}

// Reports how far through one source's files a pass is.
class ScanProgress {
 public:
  explicit ScanProgress(const SourcePass& pass) : pass_(pass), starts_{0} {
    for (const Path& file : pass.source().files) starts_.push_back(starts_.back() + stored_size(file));
  }

  void reach(const RecordPosition& at) {
    // A scan that is over in a blink shows nothing.
    constexpr uint64_t kStep = 2 << 20;
    // Offsets count decompressed bytes, so the bar waits at the end of a compressed file.
    const uint64_t done = std::min(starts_[at.file] + at.offset, starts_[at.file + 1]);
    if (done >= reported_ + kStep && done < starts_.back()) report(done);
  }

  void finish() {
    if (reported_ > 0) report(starts_.back());
  }

 private:
  void report(uint64_t done) {
    reported_ = done;
    pass_.reporter->progress({"scan", static_cast<int64_t>(done), static_cast<int64_t>(starts_.back()),
                              pass_.source().name, Progress::Unit::bytes});
  }

  SourcePass pass_;
  std::vector<uint64_t> starts_;  // of each file, and then the end
  uint64_t reported_ = 0;
};

DataCounts count_source(const SourcePass& pass, const std::function<void(const Example&)>& visit) {
  ScanProgress progress(pass);
  RowCutter cutter(pass);
  while (const std::optional<Example> example = cutter.next()) {
    if (visit) visit(*example);
    progress.reach(cutter.mark().record.address);
  }
  progress.finish();
  if (cutter.counts().examples == 0) cutter.fail_empty();
  return cutter.counts();
}

DataCounts check_source(const SourcePass& pass) {
  ScanProgress progress(pass);
  RowCutter cutter(pass);
  cutter.pieces().skip_tokenising();
  bool any = false;
  while (const std::optional<MarkedPiece> piece = cutter.pieces().next()) {
    any = true;
    progress.reach(piece->mark.address);
  }
  progress.finish();
  if (!any) cutter.fail_empty();
  return cutter.counts();
}

void warn_of_omissions(const SourcePass& pass, const DataCounts& counts, std::string_view name) {
  if (counts.omitted_calls == 0 && counts.omitted_tools == 0) return;
  std::vector<std::string> omissions;
  if (counts.omitted_calls > 0) {
    omissions.push_back(fmt::format(
        "the tool calls in {} of the rows, so an answer that is only a call is empty", counts.omitted_calls));
  }
  if (counts.omitted_tools > 0)
    omissions.push_back(fmt::format("the `tools` in {} of the rows", counts.omitted_tools));
  pass.reporter->warn(
      fmt::format("{}: the chat template leaves out {}.\nTo teach tool use, give --chat-template one that "
                  "writes them, such as "
                  "shoal's examples/chatml-tools.jinja.",
                  name, fmt::join(omissions, ", and ")));
}

uint64_t fingerprint_file(const SourcePass& pass, const Path& path, uint64_t digest) {
  constexpr size_t kSlice = 4 << 20;
  const MappedFile file(path);
  for (size_t offset = 0; offset < file.bytes().size(); offset += kSlice) {
    pass.check_stop();
    const std::string_view slice = file.bytes().substr(offset, kSlice);
    digest = checksum(slice, digest);
    file.release(slice);
  }
  return random_bits(digest, file.bytes().size());
}

}  // namespace

void warn_of_losses(const SourcePass& pass, const DataCounts& counts, std::string_view name) {
  if (counts.truncated > 0) {
    pass.reporter->warn(
        fmt::format("{}: {} of {} examples lose their end at {} tokens; --seq-len sets the limit", name,
                    counts.truncated, counts.examples, pass.options().seq_len));
  }
  if (counts.dropped > 0) {
    pass.reporter->warn(fmt::format("{}: dropped {} of {} examples, for having no target within {} tokens{}",
                                    name, counts.dropped, counts.examples + counts.dropped,
                                    pass.options().seq_len,
                                    pass.options().max_padding_fraction < 1 ? " or too much padding" : ""));
  }
  if (counts.bad_rows > 0)
    pass.reporter->warn(fmt::format("{}: bad rows skipped: {}", name, counts.bad_rows));
  warn_of_omissions(pass, counts, name);
}

uint64_t stored_bytes(const Corpus& corpus) {
  uint64_t bytes = 0;
  for (const CorpusSource& source : corpus.sources) {
    if (source.is_stream) continue;
    for (const Path& file : source.files) bytes += stored_size(file);
  }
  return bytes;
}

uint64_t fingerprint_corpus(const Corpus& corpus, const std::atomic<bool>* stop) {
  uint64_t digest = 0;
  for (size_t index = 0; index < corpus.sources.size(); ++index) {
    const SourcePass pass{&corpus, index, corpus.reporter.get(), stop};
    digest = checksum(fmt::format("{}", pass.source().weight), digest);
    if (pass.source().is_stream || pass.source().rows) continue;
    for (const Path& file : pass.source().files) digest = fingerprint_file(pass, file, digest);
  }
  return digest;
}

DataScan scan_corpus(const Corpus& corpus, ScanDepth depth) {
  DataScan scan;
  scan.counted = depth == ScanDepth::count && !corpus.is_stream();
  for (size_t index = 0; index < corpus.sources.size(); ++index) {
    const SourcePass pass = SourcePass::of(corpus, index);
    if (pass.source().is_stream) continue;
    const DataCounts counts = scan.counted ? count_source(pass, nullptr) : check_source(pass);
    warn_of_losses(pass, counts, pass.source().name);
    scan.counts += counts;
  }
  scan.fingerprint = fingerprint_corpus(corpus, corpus.context.stop);
  return scan;
}

DataCounts count_corpus(const Corpus& corpus, const std::function<void(const Example&)>& visit) {
  DataCounts counts;
  for (size_t index = 0; index < corpus.sources.size(); ++index) {
    const SourcePass pass = SourcePass::of(corpus, index);
    const DataCounts found = count_source(pass, visit);
    warn_of_omissions(pass, found, pass.source().name);
    counts += found;
  }
  return counts;
}

}  // namespace shoal
