#include <unistd.h>

#include <utility>

#include "shoal/hub/hub.h"
#include "support/files.h"

namespace shoal {
namespace {

TEST(HubIds, AreNamesWithAnOptionalRevision) {
  EXPECT_EQ(parse_hub_id("gpt2").value_or(HubId{}).repo, "gpt2");
  const HubId id = parse_hub_id("org/Name-1.5B@refs/pr/3").value_or(HubId{});
  EXPECT_EQ(id.repo, "org/Name-1.5B");
  EXPECT_EQ(id.revision, "refs/pr/3");
  for (const char* text :
       {"", "/a", "a/", "./a", "../a", "a/b/c", "a--b", "a b", "a?b", "a@", "a@../b", "a@/b"}) {
    EXPECT_FALSE(parse_hub_id(text)) << text;
  }
}

HubSettings settings_given(const std::vector<std::string>& variables) {
  std::vector<char*> block;
  block.reserve(variables.size() + 1);
  for (const std::string& variable : variables) block.push_back(const_cast<char*>(variable.c_str()));
  block.push_back(nullptr);
  char** const saved = std::exchange(environ, block.data());
  HubSettings settings = HubSettings::from_environment();
  environ = saved;
  return settings;
}

TEST(HubEnvironment, TheMostSpecificCacheVariableWins) {
  const test::TempDir dir;
  const std::string home = "HOME=" + dir.path().string();
  EXPECT_EQ(settings_given({home, "HF_HOME="}).cache, dir / ".cache/huggingface/hub");
  EXPECT_EQ(settings_given({home, "XDG_CACHE_HOME=~/x"}).cache, dir / "x/huggingface/hub");
  EXPECT_EQ(settings_given({home, "XDG_CACHE_HOME=~/x", "HF_HOME=~/h"}).cache, dir / "h/hub");
  EXPECT_EQ(settings_given({home, "HF_HOME=~/h", "HF_HUB_CACHE=~/c"}).cache, dir / "c");
}

TEST(HubEnvironment, GivesTokenEndpointCertificatesAndOfflineMode) {
  const test::TempDir dir;
  const std::string home = "HF_HOME=" + dir.path().string();
  dir.write("token", "from-file\n");
  EXPECT_EQ(settings_given({home}).token, "from-file");
  EXPECT_FALSE(settings_given({home, "HF_HUB_OFFLINE=0"}).offline);
  EXPECT_EQ(settings_given({home, "REQUESTS_CA_BUNDLE=" + dir.path().string()}).ca_folder, dir.path());

  const HubSettings settings = settings_given({home, "HF_TOKEN=abc\r\n", "HF_ENDPOINT=http://mirror/",
                                               "HF_HUB_OFFLINE=True", "CURL_CA_BUNDLE=ca.pem"});
  EXPECT_EQ(settings.token, "abc");
  EXPECT_EQ(settings.endpoint, "http://mirror");
  EXPECT_EQ(settings.ca_file, "ca.pem");
  EXPECT_TRUE(settings.offline);
}

}  // namespace
}  // namespace shoal
