// What the backends have beside their operations: memory, threads, the choice of kernels, and the record.
#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "shoal/backends/cpu/arena.h"
#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/backends/cpu/kernels.h"
#include "shoal/backends/cpu/thread_team.h"
#include "shoal/backends/shape/shape_backend.h"
#include "support/errors.h"
#include "support/host_tensors.h"

namespace shoal::test {
namespace {

TEST(Arena, GivesAlignedBlocksThatDoNotOverlap) {
  cpu::Arena arena;
  std::map<char*, size_t> blocks;
  for (const size_t bytes : {0, 1, 63, 64, 65, 0, 5000}) blocks.emplace(arena.allocate(bytes), bytes);
  ASSERT_EQ(blocks.size(), 7);
  const char* end = nullptr;
  for (const auto& [address, bytes] : blocks) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(address) % 64, 0);
    EXPECT_TRUE(std::less<>()(end, address));
    std::memset(address, 1, bytes);
    end = address + bytes;
    arena.release(address, bytes);
  }
}

TEST(Arena, ReusesTheSmallestGapAndMergesNeighbours) {
  cpu::Arena arena;
  char* first = arena.allocate(4000);
  char* middle = arena.allocate(2000);
  char* last = arena.allocate(1000);
  char* fence = arena.allocate(1);
  arena.release(first, 4000);
  arena.release(last, 1000);
  EXPECT_EQ(arena.allocate(900), last);
  arena.release(last, 900);
  arena.release(middle, 2000);
  EXPECT_EQ(arena.allocate(7000), first);
  arena.release(first, 7000);
  arena.release(fence, 1);
}

TEST(Arena, GrowsForALargeBlockAndSurvivesAnImpossibleOne) {
  constexpr size_t kLarge = (size_t{1} << 30) + 1;
  cpu::Arena arena;
  EXPECT_THROW(arena.allocate(size_t{1} << 60), std::bad_alloc);
  char* large = arena.allocate(kLarge);
  large[kLarge - 1] = 1;
  arena.release(large, kLarge);
  EXPECT_EQ(arena.allocate(kLarge), large);
  arena.release(large, kLarge);
}

TEST(ThreadTeam, RunsEachTaskOnceAndNeverTwoOnOneThread) {
  for (const int size : {1, 2, 7}) {
    cpu::ThreadTeam team(size);
    ASSERT_EQ(team.size(), size);
    std::vector<std::atomic<int>> busy(size);
    for (int job = 0; job < 300; ++job) {
      std::vector<int> runs(job % 23);
      team.run(std::ssize(runs), [&](int64_t task, int thread) {
        runs.at(task) += ++busy.at(thread);
        --busy[thread];
      });
      ASSERT_EQ(runs, std::vector(runs.size(), 1));
    }
  }
}

// No task ends until all have begun, so this returns only if every thread takes one.
TEST(ThreadTeam, WakesAllItsThreads) {
  cpu::ThreadTeam team(3);
  for (int job = 0; job < 5; ++job) {
    std::atomic<unsigned> arrived = 0;
    team.run(3, [&](int64_t, int thread) {
      arrived |= 1U << thread;
      while (arrived != 7) std::this_thread::yield();
    });
    EXPECT_EQ(arrived, 7);
  }
}

#if defined(__x86_64__)
TEST(ThreadTeam, FlushesSubnormalsInTasksAlone) {
  const volatile float tiny = 1e-30F;
  std::vector<float> products(8, 1);
  cpu::ThreadTeam team(2);
  team.run(8, [&](int64_t task, int) { products[task] = tiny * 1e-10F; });
  EXPECT_EQ(products, std::vector(8, 0.0F));
  EXPECT_GT(tiny * 1e-10F, 0);
}
#endif

class IsaCap : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const char* cap = std::getenv("SHOAL_ISA")) saved_ = cap;
  }
  void TearDown() override { setenv("SHOAL_ISA", saved_.c_str(), 1); }

  static const cpu::Kernels* best_under(const char* cap) {
    setenv("SHOAL_ISA", cap, 1);
    return &cpu::best_kernels();
  }

 private:
  std::string saved_;
};

TEST_F(IsaCap, ChoosesTheNamedKernelsOrTheWidestBelowThem) {
  const std::vector<const cpu::Kernels*> sets = cpu::supported_kernels();
  for (const cpu::Kernels* kernels : sets) EXPECT_EQ(best_under(kernels->name), kernels);
  EXPECT_EQ(best_under("amx"), sets.back());
  EXPECT_EQ(best_under("")->tile_columns, sets.back()->tile_columns);
}

TEST_F(IsaCap, RefusesAnUnknownName) { EXPECT_INPUT_ERROR(best_under("avx3"), "SHOAL_ISA is 'avx3'"); }

TEST(Hardware, UsableCoresAreAmongTheMachines) {
  EXPECT_GE(cpu::usable_cores(), 1);
  EXPECT_LE(cpu::usable_cores(), std::thread::hardware_concurrency());
}

TEST(CpuBackend, SharesBytesWhereItCanAndCopiesWhereItCannot) {
  const auto backend = make_cpu_backend(1);
  const HostTensor narrow = counting_tensor({3}, 1, DType::bf16);
  const Tensor shared = backend->share(narrow, DType::f32);
  EXPECT_EQ(shared.dtype(), DType::bf16);
  EXPECT_EQ(static_cast<const void*>(backend->download(shared).bytes.data()), narrow.bytes.data());

  const auto padded = std::make_shared<std::string>(" " + std::string(narrow.bytes));
  const HostTensor unaligned{DType::bf16, {3}, std::string_view(*padded).substr(1), padded};
  const HostTensor unowned{DType::bf16, {3}, narrow.bytes};
  for (const HostTensor& values :
       {unaligned, unowned, narrow.copied_as(DType::f16), counting_tensor({3}, 1)}) {
    const Tensor copy = backend->share(values, DType::bf16);
    EXPECT_NE(static_cast<const void*>(backend->download(copy).bytes.data()), values.bytes.data());
    EXPECT_EQ(backend->download(copy).bytes, narrow.bytes);
  }
}

TEST(CpuBackend, RefusesTypesItCannotHold) {
  const auto backend = make_cpu_backend(2);
  EXPECT_ERROR(backend->upload(counting_tensor({40000}), DType::i32), "cannot convert f32 to i32");
  EXPECT_ERROR(backend->zeros(DType::f16, {3}), "storage only");
  EXPECT_ERROR(backend->share(counting_tensor({3}, 0, DType::f16), DType::f16), "storage only");
  EXPECT_ERROR(backend->upload_ints({1, 2, 3}, {2, 2}), "3 values do not fill [2, 2]");
}

TEST(CpuBackend, KeepsTheSmallestF16Values) {
  const auto backend = make_cpu_backend(1);
  const HostTensor smallest{DType::f16, {2}, std::string_view("\x01\x00\xff\x83", 4)};
  EXPECT_EQ(backend->download_floats(backend->upload(smallest, DType::f32)),
            (std::vector{0x1p-24F, -0x3ffp-24F}));
}

TEST(CpuBackend, DownloadsOutliveTheBackend) {
  const HostTensor values = counting_tensor({2, 3});
  auto backend = make_cpu_backend(2);
  const HostTensor downloaded = backend->download(backend->upload(values, DType::f32));
  backend.reset();
  EXPECT_EQ(downloaded.bytes, values.bytes);
}

TEST(ShapeBackend, RecordsEveryFieldOfEachOperation) {
  ShapeBackend backend;
  const Tensor x = backend.empty(DType::bf16, {2, 3});
  const Tensor a = backend.empty(DType::f32, {1, 3});
  backend.run(op::Activation{.x = x, .function = op::Nonlinearity::relu, .y = x});
  backend.run(op::Linear{.x = x, .groups = {{.weight = a, .transposed = true, .adapters = {{a, {}, 0.5F}}}}});
  const std::vector<std::string> expected = {
      "activation bf16[2, 3] - 3 bf16[2, 3] 0 1",
      "linear bf16[2, 3] ( f32[1, 3] - true ( f32[1, 3] - 0.5 ) false ) - - - -"};
  EXPECT_EQ(backend.take_record(), expected);
  EXPECT_TRUE(backend.take_record().empty());
}

TEST(ShapeBackend, CountsLiveAndPeakBytes) {
  ShapeBackend backend;
  const Tensor weight = backend.share({DType::bf16, {1 << 20, 1 << 20}}, DType::f32);
  constexpr size_t kWeightBytes = size_t{2} << 40;
  Tensor widened = backend.upload({DType::f16, {5}}, DType::f32);
  Tensor same_buffer = widened;
  EXPECT_EQ(backend.download_floats(widened), std::vector(5, 0.0F));
  widened = {};
  EXPECT_EQ(backend.live_bytes(), kWeightBytes + 20);
  same_buffer = {};
  const Tensor ids = backend.upload_ints({1, 2});
  EXPECT_EQ(backend.live_bytes(), kWeightBytes + 8);
  EXPECT_EQ(backend.peak_bytes(), kWeightBytes + 20);
}

}  // namespace
}  // namespace shoal::test
