#include "shoal/export/destination.h"

#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/faulty_files.h"
#include "support/files.h"

namespace shoal {
namespace {

TEST(ExportDestination, HasAllOrNothingAfterAnyFault) {
  const int64_t operations = test::for_each_fault([](test::FaultyFileSystem& files, const auto& arm) {
    const test::TempDir folder;
    const Path out = folder / "out";
    const auto publish = [&](FileSystem& through) {
      Destination(out, Destination::Kind::folder).publish(through, [&](const Path& staged) {
        write_atomically(through, staged / "a", "first");
        write_atomically(through, staged / "b", "second");
      });
    };
    arm();
    const bool succeeded = test::succeeds([&] { publish(files); });
    files.cut_power();
    if (!succeeded && !path_exists(out)) {
      publish(real_file_system());
      EXPECT_EQ(list_folder(folder.path()), std::vector<std::string>{"out"});
    }
    EXPECT_EQ(read_file(out / "a") + read_file(out / "b"), "firstsecond");
  });
  EXPECT_GT(operations, 10);
}

TEST(ExportDestination, SparesAFileThatAppearsMeanwhile) {
  const test::TempDir folder;
  const Destination destination(folder / "out", Destination::Kind::file);
  const auto fill = [&](const Path& staged) {
    write_atomically(real_file_system(), staged, "exported");
    folder.write("out", "mine");
  };
  EXPECT_INPUT_ERROR(destination.publish(real_file_system(), fill), "exists already");
  EXPECT_EQ(read_file(folder / "out"), "mine");
  EXPECT_EQ(list_folder(folder.path()), std::vector<std::string>{"out"});
}

}  // namespace
}  // namespace shoal
