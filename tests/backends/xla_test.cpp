// What the XLA backend does besides its operations. These run where SHOAL_TEST_DEVICE is set.
#include <gtest/gtest.h>

#include <numeric>

#include "shoal/backends/xla/attention_choice.h"
#include "shoal/backends/xla/runtime/cuda_driver.h"
#include "shoal/backends/xla/runtime/tpu_host.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/warnings.h"

namespace shoal::test {
namespace {

using Numbers = std::vector<float>;

class Xla : public ::testing::Test {
 protected:
  void SetUp() override {
    const char* device = std::getenv("SHOAL_TEST_DEVICE");
    if (device == nullptr) GTEST_SKIP() << "SHOAL_TEST_DEVICE is not set";
    options_ = {.device = device, .cache = folder_.path()};
  }

  // Adds 1 and 2 to the total, so many times.
  static Numbers sum_in_steps(Backend& backend, int steps) {
    const Tensor total = backend.upload_floats({10, 20});
    for (int step = 0; step < steps; ++step) {
      backend.run(op::Add{total, backend.upload_floats({1, 2}), total});
      backend.submit();
    }
    return backend.download_floats(total);
  }

  TempDir folder_;
  XlaOptions options_;
};

TEST_F(Xla, EqualStepsCompileOnceAndLaterRunsLoadThem) {
  const auto first = make_xla_backend(options_);
  EXPECT_EQ(sum_in_steps(*first, 5), (Numbers{15, 30}));
  EXPECT_EQ(first->counts().compiled, 1);
  const auto second = make_xla_backend(options_);
  EXPECT_EQ(sum_in_steps(*second, 2), (Numbers{12, 24}));
  EXPECT_EQ(second->counts().compiled, 0);
  EXPECT_EQ(second->counts().loaded, 1);
}

TEST_F(Xla, ADamagedOrUnwritableCacheOnlyCostsTime) {
  sum_in_steps(*make_xla_backend(options_), 1);
  const Path file = folder_.path() / list_folder(folder_.path()).at(0);
  std::filesystem::resize_file(file, std::filesystem::file_size(file) - 1);
  for (const Path& cache : {folder_.path(), file / "below-a-file"}) {
    options_.cache = cache;
    const auto backend = make_xla_backend(options_);
    EXPECT_EQ(sum_in_steps(*backend, 1), (Numbers{11, 22}));
    EXPECT_EQ(backend->counts().compiled, 1);
  }
}

TEST_F(Xla, AProgramReturnsOnlyWhatIsStillHeldAndUpdatesInPlace) {
  options_.is_rehearsal = true;
  const auto backend = make_xla_backend(options_);
  const Tensor state = backend->empty(DType::f32, {1000});
  backend->run(op::Add{state, backend->as_type(state, DType::bf16), state});
  backend->submit();
  const CompiledMemory memory = backend->compile(backend->take_modules().at(0).text);
  EXPECT_GE(memory.arguments, 4000);
  EXPECT_EQ(memory.results, memory.arguments);
  EXPECT_EQ(memory.aliased, memory.arguments);
}

TEST_F(Xla, PlacedTensorsKeepTheirValuesWhateverTheSpec) {
  using enum xla::Axis;
  options_ = {.mesh = {{2, 1, 2, 1, 2}}, .cache = Path()};
  if (std::string_view(std::getenv("SHOAL_TEST_DEVICE")) != "xla-cpu")
    GTEST_SKIP() << "needs virtual devices";
  const auto backend = make_xla_backend(options_);
  Numbers values(24);
  std::iota(values.begin(), values.end(), 0);
  const Tensor x = backend->upload_floats(values, {6, 4});
  for (const xla::Spec& spec :
       std::vector<xla::Spec>{{{fsdp}, {model}}, {{}, {model, data}}, {{data, fsdp, model}}}) {
    backend->place(x, spec);
    backend->run(op::Add{x, x, x});
    for (float& value : values) value *= 2;
    EXPECT_EQ(backend->download_floats(x), values);
  }
}

TEST_F(Xla, DevicesComputeWhileASumWaitsForARankOnTheCpu) {
  const auto links = link_threads(2);
  const auto group_of = [&](int rank) { return Group(links[rank], {0, 1}, rank, Channel::background); };
  const auto devices = make_xla_backend(options_);
  const Tensor gradient = devices->copy(devices->upload_floats({1, 2, 3}));
  const Backend::Ticket ticket = devices->start(op::AllReduce{group_of(0), {gradient}});
  EXPECT_EQ(devices->download_floats(devices->copy(devices->upload_floats({7}))), std::vector<float>{7});

  const auto cpu = make_cpu_backend(1);
  const Tensor theirs = cpu->upload_floats({10, 20, 30});
  cpu->run(op::AllReduce{group_of(1), {theirs}});
  devices->finish(ticket);
  EXPECT_EQ(devices->download_floats(gradient), (std::vector<float>{11, 22, 33}));
  EXPECT_EQ(cpu->download_floats(theirs), (std::vector<float>{11, 22, 33}));
}

TEST_F(Xla, RowsReachARankThatPadsOtherwiseAsTheyWereWhenSent) {
  const auto links = link_threads(2);
  const auto group_of = [&](int rank) { return Group(links[rank], {0, 1}, rank, Channel::stages); };
  const auto devices = make_xla_backend(options_);
  const Tensor padded = devices->copy(devices->upload_floats({1, 2, 3, 4}, {4, 1}));
  devices->run(op::Send{group_of(0), 1, padded, {{2, 1}, {0, 1}}});
  devices->run(op::Add{padded, padded, padded});
  devices->submit();

  const auto cpu = make_cpu_backend(1);
  const Tensor rows = cpu->empty(DType::f32, {2, 1});
  cpu->run(op::Receive{group_of(1), 0, rows, {{0, 2}}});
  EXPECT_EQ(cpu->download_floats(rows), (std::vector<float>{3, 1}));
  cpu->run(op::Send{group_of(1), 0, rows, {{0, 2}}});
  devices->run(op::Receive{group_of(0), 1, padded, {{1, 2}}});
  EXPECT_EQ(devices->download_floats(padded), (std::vector<float>{0, 3, 1, 0}));
}

TEST(OwnCards, ProcessesDivideTheCardsOrElseTheirMemory) {
  EXPECT_EQ(xla::own_cards(8, {1, 2}).ordinals, (std::vector<int64_t>{4, 5, 6, 7}));
  EXPECT_EQ(xla::own_cards(8, {1, 2}).memory_share, 1);
  EXPECT_EQ(xla::own_cards(2, {3, 4}).ordinals, std::vector<int64_t>{1});
  EXPECT_EQ(xla::own_cards(2, {3, 4}).memory_share, 0.5F);
  EXPECT_FALSE(xla::own_cards(2, {}).is_shared);
}

TEST(DeviceMesh, AnAxisThatDoesNotDivideMovesOrIsDropped) {
  using enum xla::Axis;
  const xla::DeviceMesh mesh{{1, 1, 4, 1, 2}};
  EXPECT_EQ(mesh.fitted({{fsdp, data}, {model}}, {8, 6}), (xla::Spec{{fsdp}, {model}}));
  EXPECT_EQ(mesh.fitted({{model}, {fsdp}}, {50257, 768}), (xla::Spec{{}, {fsdp, model}}));
  EXPECT_EQ(mesh.fitted({{fsdp}}, {6}), (xla::Spec{{}}));
}

TEST(TpuHost, OnlyATpusPciIdCounts) {
  const TempDir bus;
  const auto plug_in = [&](const std::string& slot, std::string_view vendor, std::string_view device) {
    real_file_system().make_folders(bus.path() / slot);
    write_atomically(real_file_system(), bus.path() / slot / "vendor", vendor);
    write_atomically(real_file_system(), bus.path() / slot / "device", device);
  };
  EXPECT_FALSE(xla::has_tpu(bus.path() / "none"));
  plug_in("network-card", "0x1ae0\n", "0x0042\n");
  plug_in("other", "0x10de\n", "0x0063\n");
  EXPECT_FALSE(xla::has_tpu(bus.path()));
  plug_in("v5e", "0x1ae0\n", "0x0063\n");
  EXPECT_TRUE(xla::has_tpu(bus.path()));
}

TEST(TpuHost, NeighboursInARingAreWiredTogether) {
  // Chips lie in rows of two, in the order of their ids.
  for (const size_t chips : {4, 8}) {
    const std::vector<size_t> ring = xla::ring_order("TPU v5 lite", chips);
    for (size_t i = 0; i < chips; ++i) {
      const auto here = static_cast<int>(ring[i]);
      const auto next = static_cast<int>(ring[(i + 1) % chips]);
      EXPECT_EQ(std::abs(here % 2 - next % 2) + std::abs(here / 2 - next / 2), 1);
    }
  }
  EXPECT_EQ(xla::ring_order("NVIDIA L4", 4), (std::vector<size_t>{0, 1, 2, 3}));
}

TEST_F(Xla, ACalledModuleJoinsTheProgram) {
  const std::string module = R"(module @jit_f attributes {mhlo.num_partitions = 1 : i32} {
    func.func public @main(%x: tensor<2xf32>) -> (tensor<2xf32> {jax.result_info = "result"}) {
      %y = call @"<lambda>"(%x) : (tensor<2xf32>) -> tensor<2xf32>
      return %y : tensor<2xf32>
    }
    func.func private @"<lambda>"(%x: tensor<2xf32>) -> tensor<2xf32> {
      %y = stablehlo.multiply %x, %x : tensor<2xf32>
      return %y : tensor<2xf32>
    }
  })";
  const auto backend = make_xla_backend(options_);
  const Tensor x = backend->upload_floats({2, 3});
  backend->call({module, {x}, {x}});
  backend->run(op::Add{x, x, x});
  backend->call({module, {x}, {x}});
  EXPECT_EQ(backend->download_floats(x), (Numbers{64, 324}));
  EXPECT_EQ(backend->counts().compiled, 1);
  backend->call({"def f(x): return x", {x}, {x}});
  EXPECT_INPUT_ERROR(backend->submit(), "@main");
}

// The trial holds cuDNN to 0.02 of blockwise attention, and its gradients to 0.05.
TEST_F(Xla, CudnnIsChosenOnCudaAndElsewhereGivesWayWithAWarning) {
  Warnings warnings;
  options_.reporter = &warnings;
  const auto backend = make_xla_backend(options_);
  XlaOptions on_cuda = options_;
  on_cuda.device = "cuda";
  xla::AttentionChoice choice(on_cuda, [](const XlaOptions& asked) {
    XlaOptions here = asked;
    here.device = std::getenv("SHOAL_TEST_DEVICE");
    return make_xla_backend(here);
  });
  const Tensor q = backend->empty(DType::bf16, {128, 128});
  const Tensor k = backend->empty(DType::bf16, {128, 64});
  const xla::SegmentRows rows = choice.rows_for(q, k, k, backend->upload_ints(std::vector(128, 1)), {64, 1});
  const bool is_cuda = options_.device == "cuda";
  EXPECT_EQ(rows.length, is_cuda ? 128 : 0) << warnings.text;
  EXPECT_EQ(static_cast<bool>(warnings.mention("cuDNN")), !is_cuda);
}

}  // namespace
}  // namespace shoal::test
