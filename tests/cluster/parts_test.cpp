#include <gtest/gtest.h>

#include "shoal/cluster/address.h"
#include "shoal/cluster/blob_cache.h"
#include "shoal/cluster/crypto.h"
#include "shoal/cluster/key.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/warnings.h"

namespace shoal::cluster {
namespace {

TEST(Address, IsParsedOrRefused) {
  EXPECT_EQ(Address::parse("desk.local", "").text(), "desk.local:7447");
  EXPECT_EQ(Address::parse("10.0.0.2:80", "").port, 80);
  EXPECT_EQ(Address::parse("[::1]:9", "").text(), "[::1]:9");
  EXPECT_EQ(Address::parse("fe80::2", "").text(), "[fe80::2]:7447");
  for (const char* text : {"", ":1", "a:", "a:65536", "a:1x", "http://a:1", "a b"})
    EXPECT_INPUT_ERROR(Address::parse(text, "--peers"), "--peers: '");
}

TEST(Address, APeersFileHasCommentsAndNamesItsBadLine) {
  const test::TempDir folder;
  EXPECT_EQ(read_peers_file(folder.write("good", "# ours\r\na:1, b # c\r\n\n")),
            (std::vector<Address>{{"a", 1}, {"b"}}));
  EXPECT_INPUT_ERROR(read_peers_file(folder.write("bad", "a\nb:x\n")), "bad, line 2");
}

TEST(ClusterKey, GuessableSecretsAreWarnedOf) {
  const test::TempDir folder;
  const auto warnings_of = [&](const std::string& secret) {
    test::Warnings warnings;
    const Path file = folder.write("key", secret + "\n");
    std::filesystem::permissions(file, std::filesystem::perms::owner_all);
    EXPECT_EQ(find_cluster_secret(file, warnings), secret);
    return warnings.text;
  };
  for (const std::string& weak :
       {std::string("hunter2"), std::string(64, 'a'), std::string("correct horse battery staple"),
        std::string("0123456789abcdef0123456789abcdef0123456789abcdef")}) {
    EXPECT_NE(warnings_of(weak).find("weak"), std::string::npos) << weak;
  }
  EXPECT_EQ(warnings_of("shoal-" + Sha256().add("any").hex().substr(0, 48)), "");
  test::Warnings warnings;
  EXPECT_INPUT_ERROR(find_cluster_secret(folder.write("empty", "\n"), warnings), "is empty");
}

class BlobCacheTest : public ::testing::Test {
 protected:
  std::string get(const std::string& bytes, const std::string& hash = "") {
    const auto fetch = [&](uint64_t offset) {
      fetched_ += offset == 0 ? 1 : 0;
      return bytes.substr(offset, 3);
    };
    return std::string(
        cache_.get(hash.empty() ? Sha256().add(bytes).hex() : hash, bytes.size(), fetch).bytes);
  }

  test::TempDir folder_;
  BlobCache cache_{real_file_system(), folder_.path()};
  int fetched_ = 0;
};

TEST_F(BlobCacheTest, FetchesOnceUnlessItsCopyIsDamaged) {
  EXPECT_EQ(get("weights"), "weights");
  EXPECT_EQ(get("weights"), "weights");
  EXPECT_EQ(fetched_, 1);
  folder_.write(Sha256().add("weights").hex(), "weighty");
  EXPECT_EQ(get("weights"), "weights");
  EXPECT_EQ(fetched_, 2);
}

TEST_F(BlobCacheTest, KeepsNothingUnderAWrongName) {
  EXPECT_ERROR(get("weights", "../" + std::string(61, 'a')), "is not a SHA-256");
  EXPECT_ERROR(get("weights", std::string(64, 'a')), "changed");
  EXPECT_EQ(cache_.spool(2, [](uint64_t) { return "ab"; }).bytes, "ab");
  EXPECT_TRUE(list_folder(folder_.path()).empty());
}

TEST_F(BlobCacheTest, WhatIsKeptUnderANameIsFoundByItsHashToo) {
  EXPECT_FALSE(cache_.kept_as("../a name"));
  const auto fill = [](const auto& append) {
    append("weig");
    append("hts");
  };
  EXPECT_EQ(cache_.keep_as("../a name", fill).bytes, "weights");
  cache_.trim(10);
  EXPECT_EQ(cache_.kept_as("../a name").value_or(HostTensor()).bytes, "weights");
  EXPECT_EQ(get("weights"), "weights");
  EXPECT_EQ(fetched_, 0);
  folder_.write(Sha256().add("weights").hex(), "weighty");
  EXPECT_FALSE(cache_.kept_as("../a name"));
  cache_.trim(0);
  EXPECT_TRUE(list_folder(folder_.path()).empty());
}

TEST_F(BlobCacheTest, DropsWhatWasUsedLongestAgo) {
  for (const char* bytes : {"first", "other", "third", "first"}) get(bytes);
  cache_.trim(10);
  EXPECT_EQ(list_folder(folder_.path()).size(), 2);
  EXPECT_FALSE(path_exists(folder_ / Sha256().add("other").hex()));
}

}  // namespace
}  // namespace shoal::cluster
