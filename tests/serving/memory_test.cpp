#include <gtest/gtest.h>

#include "shoal/serving/memory_budget.h"
#include "shoal/serving/openai/response_store.h"
#include "shoal/serving/response.h"

namespace shoal::serving {
namespace {

int status_of_growing(Lease& lease, uint64_t bytes) try {
  lease.grow(bytes);
  return 200;
} catch (const ParameterError&) {
  return response_to_exception().status;
}

TEST(MemoryBudget, LargeLeasesLeaveRoomForSmallOnes) {
  const auto budget = std::make_shared<MemoryBudget>(8000);
  {
    Lease first(budget);
    Lease second(budget);
    Lease small(budget);
    EXPECT_EQ(status_of_growing(first, 3001), 400);
    EXPECT_EQ(status_of_growing(first, 3000), 200);
    EXPECT_EQ(status_of_growing(second, 3000), 429);
    EXPECT_EQ(status_of_growing(second, 2500), 200);
    EXPECT_EQ(status_of_growing(small, 1000), 200);
    EXPECT_EQ(budget->used(), 6500);
    EXPECT_FALSE(first.try_resize(3001));
    EXPECT_TRUE(first.try_resize(2999));
  }
  EXPECT_EQ(budget->used(), 0);
}

TEST(ResponseStore, TheLongestUnusedGoesFirstAndCallersSeeOnlyTheirOwn) {
  ResponseStore store(35'000);
  for (const char* id : {"a", "b", "c"}) store.put("ada", id, {std::string(10'000, 'x')});
  EXPECT_FALSE(store.find("bob", "a"));
  EXPECT_FALSE(store.erase("bob", "a"));
  EXPECT_TRUE(store.find("ada", "a"));
  store.put("ada", "d", {std::string(10'000, 'x')});
  store.put("ada", "huge", {std::string(30'000, 'x')});
  for (const char* id : {"a", "c", "d"}) EXPECT_TRUE(store.find("ada", id)) << id;
  for (const char* id : {"b", "huge"}) EXPECT_FALSE(store.find("ada", id)) << id;
}

}  // namespace
}  // namespace shoal::serving
