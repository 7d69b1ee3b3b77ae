#include "data/readers/reading.h"
#include "support/errors.h"
#include "support/files.h"

namespace shoal::test {
namespace {

class ParquetRows : public ::testing::Test {
 protected:
  void SetUp() override {
    const auto read = [] { read_saved("d.parquet", "PAR1"); };
    if (throws_with<InputError>(read, "which this build lacks")) GTEST_SKIP() << "built without Apache Arrow";
    SKIP_WITHOUT_SHARED_DATA();
  }

  static Path sample(const char* name) { return shared_data() / "parquet" / name; }
};

TEST_F(ParquetRows, MatchTheValuesPublishedWithTheFile) {
  const ReaderOptions options{.wanted = {"c_customer_id", "c_salutation", "c_first_name", "c_last_name",
                                         "c_preferred_cust_flag", "c_birth_country", "c_login",
                                         "c_email_address", "c_last_review_date"}};
  Lines rows = read_records({sample("delta_byte_array.parquet")}, options).rows;
  for (std::string& row : rows) row = with_replaced(row, ":null", ":\"\"");
  EXPECT_EQ(rows.size(), 1000);
  EXPECT_EQ(rows, read_records({sample("delta_byte_array_expect.csv")}, options).rows);
}

TEST_F(ParquetRows, KeepListsAndLeaveUnwantedColumnsUnread) {
  EXPECT_EQ(read_records({sample("list_columns.parquet")}, {.renames = {{"input_ids", "int64_list"}}}).rows,
            (Lines{R"({"input_ids":[1,2,3],"utf8_list":null})", R"({"input_ids":[null,1],"utf8_list":null})",
                   R"({"input_ids":[4],"utf8_list":null})"}));
}

TEST_F(ParquetRows, SeekBothWays) {
  Reporter quiet;
  RecordReader reader({sample("delta_byte_array.parquet")}, {.wanted = {"c_login"}}, quiet);
  for (const uint64_t row : {900, 3, 999}) {
    reader.seek({.offset = row});
    EXPECT_TRUE(reader.next().value().place.ends_with(fmt::format(", row {}", row + 1)));
  }
  EXPECT_FALSE(reader.next());
}

TEST_F(ParquetRows, AFileCutShortIsRefused) {
  EXPECT_INPUT_ERROR(read_saved("d.parquet", read_file(sample("list_columns.parquet")).substr(0, 999)),
                     "cut short");
}

}  // namespace
}  // namespace shoal::test
