#include <gtest/gtest.h>

#include <cstring>
#include <numeric>

#include "shoal/base/error.h"
#include "shoal/parallel/distributed_tensor.h"

namespace shoal::test {
namespace {

HostTensor counting(const Shape& shape) {
  std::vector<int32_t> values(element_count(shape));
  std::iota(values.begin(), values.end(), 0);
  return HostTensor{DType::i32, shape, {reinterpret_cast<const char*>(values.data()), 4 * values.size()}}
      .copied_as(DType::i32);
}

std::vector<int32_t> ints_in(const HostTensor& tensor) {
  std::vector<int32_t> values(tensor.bytes.size() / 4);
  std::memcpy(values.data(), tensor.bytes.data(), tensor.bytes.size());
  return values;
}

TEST(Mesh, OneSizeMayBeLeftOpen) {
  EXPECT_EQ(Mesh({-1, 1, 8, 1}, {}, 32).sizes(), (Shape{4, 1, 8, 1}));
  EXPECT_THROW(Mesh({-1, 1, 8, 1}, {}, 4), InputError);
  EXPECT_THROW(Mesh({-1, -1}, {}, 4), InputError);
  EXPECT_EQ(Mesh::parse("model=2, data=-1", 8).to_string(), "data=4,model=2");
  EXPECT_EQ(Mesh::parse("", 8).size(), 1);
  for (const char* text : {"dta=2", "data", "data=0", "data=2x", "data=2,data=2", "data=2,,model=2",
                           "data=99999999999999999999", "data=4096,model=4096"}) {
    EXPECT_THROW(Mesh::parse(text, 8), InputError) << text;
  }
}

TEST(Mesh, HostsAreOutermostOnEachAxisOfAHybrid) {
  EXPECT_EQ(Mesh::hybrid({1, -1}, {-1, 1}, {}, 2, 16).sizes(), (Shape{2, 16}));
  const Mesh mesh = Mesh::hybrid({2, 2}, {1, 2}, {"rows", "columns"}, 2, 4);
  EXPECT_EQ(mesh.ranks(), (std::vector<int>{0, 1, 4, 5, 2, 3, 6, 7}));
  EXPECT_EQ(mesh.ranks_along({"columns"}, 6), (std::vector<int>{2, 3, 6, 7}));
  EXPECT_EQ(Mesh::parse("data=-1", 8, "model=-1", 2).ranks(), (std::vector<int>{0, 4, 1, 5, 2, 6, 3, 7}));
}

TEST(PartitionSpec, SplitsUnevenlyWithTheFirstAxisMostSignificant) {
  std::vector<int64_t> sizes;
  for (const auto& [rank, shard] : mark_sharding(counting({5}), Mesh({4}), {{{"0"}}}).shards)
    sizes.push_back(shard.shape[0]);
  EXPECT_EQ(sizes, (std::vector<int64_t>{2, 2, 1, 0}));
  EXPECT_EQ(PartitionSpec::parse("(0, 1)").region_of(Mesh({2, 2}), {8, 7}, 1), (Region{{{0, 4}}, {{4, 3}}}));
  EXPECT_EQ(Mesh({2, 4}, {"b", "m"}).ranks_along(PartitionSpec::parse("(none, (m, b))").axes_of(1), 0),
            (std::vector<int>{0, 4, 1, 5, 2, 6, 3, 7}));
}

TEST(PartitionSpec, SaysTheSameAsPlacements) {
  const Mesh mesh({2, 2});
  EXPECT_EQ(spec_of({Shard{1}, Shard{0}}, mesh, 2).to_string(), "(1, 0)");
  EXPECT_EQ(spec_of({Shard{0}, Shard{0}}, mesh, 2).to_string(), "((0, 1), none)");
  for (const char* text : {"(0, 0)", "(2)", "(0, 1, none)", "((0"})
    EXPECT_THROW(mark_sharding(counting({2, 2}), mesh, PartitionSpec::parse(text)), InputError) << text;
}

TEST(DistributedTensor, ShardsHoldTheirBlocksAndJoinAgain) {
  const HostTensor tensor = counting({3, 5});
  const DistributedTensor split =
      distribute_tensor(tensor, Mesh({2, 2, 2}), {Shard{1}, Replicate{}, Shard{0}});
  EXPECT_EQ(ints_in(split.shards.at(4)), (std::vector<int32_t>{3, 4, 8, 9}));
  EXPECT_EQ(ints_in(split.shards.at(6)), (std::vector<int32_t>{3, 4, 8, 9}));
  EXPECT_EQ(split.whole().bytes, tensor.bytes);
}

TEST(Region, SeveralRunsLieEndToEnd) {
  const HostTensor tensor = counting({2, 6});
  const Region region = {{{1, 1}}, part_of_runs({{0, 2}, {4, 2}}, {1, 3})};
  const HostTensor values = read_region(tensor, region);
  EXPECT_EQ(ints_in(values), (std::vector<int32_t>{7, 10, 11}));
  const std::vector<TensorPiece> pieces = pieces_of_region(tensor.shape, region, values);
  ASSERT_EQ(pieces.size(), 2);
  EXPECT_EQ(pieces[1].offsets, (Shape{1, 4}));
  EXPECT_EQ(ints_in(pieces[1].values), (std::vector<int32_t>{10, 11}));
}

}  // namespace
}  // namespace shoal::test
