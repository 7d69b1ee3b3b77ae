#include "shoal/api/serve.h"

#include <algorithm>
#include <cstdlib>

#include "shoal/base/error.h"

namespace shoal {
namespace {

server::Options server_options(const Recipe& recipe) {
  const char* from_environment = std::getenv("SHOAL_API_KEY");
  std::string key = recipe.api_key.empty() && from_environment != nullptr ? from_environment : recipe.api_key;
  if (!std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; }))
    fail_input("the API key must be printable ASCII without spaces, or clients could not send it");
  return {recipe.host, static_cast<uint16_t>(recipe.port), std::move(key), recipe.allow_anyone,
          recipe.client_timeout};
}

}  // namespace

ModelServer::ModelServer(const Recipe& recipe, Reporter& reporter, const RankSource& ranks)
    : server_(server_options(recipe), reporter), model_(recipe, reporter, ranks) {}

}  // namespace shoal
