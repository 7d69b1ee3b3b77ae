#include "shoal/hub/http_poster.h"

#include "support/errors.h"

namespace shoal {
namespace {

// Nothing is posted, so no host is looked up.
TEST(HttpPoster, TakesAKeyForAnotherHostInTheClearOnlyIfAllowed) {
  const auto origin = [](const std::string& url, const std::string& key, bool allow_unencrypted) {
    return HttpPoster(url, key, 1, allow_unencrypted).origin();
  };
  for (const char* url : {"http://far.invalid", "HTTP://far.invalid", "http://127.0.0.1.invalid"})
    EXPECT_INPUT_ERROR(origin(url, "key", false), "--allow-unencrypted-key");
  EXPECT_INPUT_ERROR(origin("http://me:secret@far.invalid", "", false), "--allow-unencrypted-key");
  EXPECT_TRUE(origin("http://far.invalid", "key", true).starts_with("http://far.invalid"));
  EXPECT_TRUE(origin("http://far.invalid", "", false).starts_with("http://far.invalid"));
  EXPECT_TRUE(origin("https://far.invalid", "key", false).starts_with("https://far.invalid"));
  EXPECT_TRUE(origin("http://localhost", "key", false).starts_with("http://localhost"));
}

}  // namespace
}  // namespace shoal
