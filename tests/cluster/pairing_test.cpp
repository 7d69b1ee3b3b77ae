#include <gtest/gtest.h>

#include "shoal/cluster/blob_cache.h"
#include "shoal/cluster/crypto.h"
#include "shoal/cluster/made_key.h"
#include "shoal/cluster/own_nodes.h"
#include "support/errors.h"
#include "support/files.h"

namespace shoal::cluster {
namespace {

TEST(MadeKey, EverySlipOfOneCharacterIsNoticed) {
  const std::string random = Sha256().add("any").hex().substr(0, 36);
  const std::string key = "shoal-c1a55e" + random + Sha256().add(random).hex().substr(0, 6);
  EXPECT_EQ(checked_secret(" " + key + "\r\n"), key);
  for (size_t at = 0; at < key.size(); ++at) {
    SCOPED_TRACE(at);
    for (const char slip : std::string_view("0123456789abcdefOA")) {
      if (slip == key[at]) continue;
      EXPECT_INPUT_ERROR(checked_secret(std::string(key).replace(at, 1, 1, slip)), "mistyped");
    }
    EXPECT_INPUT_ERROR(checked_secret(std::string(key).erase(at, 1)), "mistyped");
    EXPECT_INPUT_ERROR(checked_secret(std::string(key).insert(at, "7")), "mistyped");
    if (at < 6) continue;
    EXPECT_INPUT_ERROR(checked_secret(key.substr(0, at)), "cut off");
  }
  EXPECT_INPUT_ERROR(checked_secret(key.substr(6)), "cut off");
}

TEST(MadeKey, KeysWithoutCheckDigitsAndOwnSecretsAreTaken) {
  const std::string digits = Sha256().add("any").hex();
  for (const std::string& secret : {make_key(), "shoal-" + digits.substr(0, 48), digits, digits.substr(0, 48),
                                    std::string("two words")}) {
    EXPECT_EQ(checked_secret(secret), secret);
  }
  EXPECT_NE(make_key(), make_key());
  EXPECT_INPUT_ERROR(checked_secret("hoal-" + digits.substr(0, 48)), "cut off");
  EXPECT_INPUT_ERROR(checked_secret(" \n"), "empty");
}

TEST(OwnNodes, ANoteCountsOnlyWhileItsNodeHoldsIt) {
  const test::TempDir folder;
  {
    const NodeNote note(folder.path(), {.address = "127.0.0.1:1", .cache_bytes = 5});
    const std::string name = list_folder(folder.path()).at(0);
    folder.write(name + "-killed", read_file(folder / name));
    folder.write("another-host@1", read_file(folder / name));
    const std::vector<OwnNode> nodes = own_nodes(folder.path());
    ASSERT_EQ(nodes.size(), 1);
    EXPECT_EQ(nodes[0].address, "127.0.0.1:1");
    EXPECT_EQ(nodes[0].cache_bytes, 5);
  }
  EXPECT_EQ(list_folder(folder.path()), std::vector<std::string>{"another-host@1"});
  const NodeNote homeless(folder / "another-host@1" / "below a file", {});
  EXPECT_TRUE(own_nodes(folder.path()).empty());
}

TEST(CacheClearing, LeavesMappedTensorsAndADownloadThatIsUnderWay) {
  const test::TempDir folder;
  const BlobCache cache(real_file_system(), folder.path());
  const HostTensor mapped = cache.keep_as("first", [](const auto& append) { append("in use"); });
  const HostTensor arrived = cache.keep_as("second", [&](const auto& append) {
    append("half");
    const CacheContents removed = clear_cache(real_file_system(), folder.path());
    EXPECT_EQ(removed.files, 1);
    EXPECT_EQ(removed.bytes, 6);
    append(" and half");
  });
  EXPECT_EQ(mapped.bytes, "in use");
  EXPECT_EQ(arrived.bytes, "half and half");
  EXPECT_FALSE(cache.kept_as("first"));
  EXPECT_EQ(cache_contents(folder.path()).bytes, 13);
}

}  // namespace
}  // namespace shoal::cluster
