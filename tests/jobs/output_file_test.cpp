#include "shoal/jobs/batch/output_file.h"

#include <gtest/gtest.h>

#include "shoal/jobs/batch/records.h"
#include "support/faulty_files.h"
#include "support/files.h"

namespace shoal::batch {
namespace {

// Answers what the file lacks, out of order, and lists the answers that were written whole.
void write_answers(const Path& path, FileSystem& files, std::vector<uint64_t>& written,
                   long status_of_two = 200) {
  const std::vector<uint64_t> ids = {1, 2, 3, 4};
  Reporter silence;
  OutputFile output(path, files, silence);
  output.begin(ids, {{"MODEL", "m"}}, {});
  for (const uint64_t id : {3, 2, 4, 1}) {
    if (output.has(id)) continue;
    output.append(id,
                  record_of_outcome({.id = id, .custom_id = id}, {id, id == 2 ? status_of_two : 200, "{}"}));
    written.push_back(id);
  }
  output.finish(ids);
}

TEST(OutputFile, AFaultAtAnyWriteLosesAndDoublesNothing) {
  const test::TempDir clean;
  std::vector<uint64_t> once;
  write_answers(clean / "out.jsonl", real_file_system(), once);

  const int64_t operations = test::for_each_fault([&](test::FaultyFileSystem& files, const auto& arm) {
    const test::TempDir folder;
    std::vector<uint64_t> written;
    arm();
    test::succeeds([&] { write_answers(folder / "out.jsonl", files, written); });
    test::FaultyFileSystem sound;
    write_answers(folder / "out.jsonl", sound, written);
    EXPECT_EQ(written, once);
    EXPECT_EQ(read_file(folder / "out.jsonl"), read_file(clean / "out.jsonl"));
  });
  EXPECT_GT(operations, 10);
}

TEST(OutputFile, AFaultWhileDroppingFailuresKeepsTheAnswers) {
  test::for_each_fault([&](test::FaultyFileSystem& files, const auto& arm) {
    const test::TempDir folder;
    std::vector<uint64_t> written;
    write_answers(folder / "out.jsonl", files, written, 503);
    written.clear();
    arm();
    test::succeeds([&] { write_answers(folder / "out.jsonl", files, written); });
    test::FaultyFileSystem sound;
    write_answers(folder / "out.jsonl", sound, written);
    EXPECT_EQ(written, std::vector<uint64_t>{2});
  });
}

}  // namespace
}  // namespace shoal::batch
