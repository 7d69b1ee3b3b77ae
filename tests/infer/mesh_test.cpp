#include <gtest/gtest.h>

#include <thread>

#include "infer/tiny_model.h"
#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/infer/mesh/mesh_runner.h"
#include "shoal/infer/split_runner.h"
#include "support/fresh_weights.h"

namespace shoal::test {
namespace {

constexpr auto kMeshModel =
    R"("num_hidden_layers": 3, "hidden_size": 24, "num_attention_heads": 6, "num_key_value_heads": 2)";
const SchedulerOptions kMeshOptions{.cache_tokens = 48, .page_size = 4, .step_tokens = 9};

// Threads with the weights that a TinyModel has. Rank 0 holds none of them.
class ThreadRanks {
 public:
  ThreadRanks(const ModelConfig& config, const std::string& mesh, std::vector<int64_t> stages, KvShard shard)
      : cache_{DType::f32, cache_layout(config, kMeshOptions), shard} {
    const Mesh shape = Mesh::parse(mesh, 1);
    std::vector<int> ranks = shape.ranks();
    for (int& rank : ranks) ++rank;
    layout_ = settled_layout({Mesh(shape.sizes(), shape.names(), ranks), std::move(stages)}, config);
    links_ = link_threads(shape.size() + 1);
    for (const int rank : ranks) threads_.emplace_back([=, this] { follow(config, rank); });
  }

  std::unique_ptr<PagedRunner> lead() const { return lead_steps(links_[0], layout_, cache_, nullptr); }
  void lose_a_rank() const { links_.back()->abandon("it has died"); }

 private:
  void follow(const ModelConfig& config, int rank) const try {
    const std::unique_ptr<Backend> backend = make_cpu_backend(1);
    Model model(config);
    ModelShard shard(*backend, model, layout_, rank, links_[rank]);
    shard.load(test::nothing_stored, {}, {}, 1);
    DecodingRank decoding(shard, cache_);
    for (auto command = RankCommand::open_cache; command != RankCommand::close_cache;) {
      const Message message = links_[rank]->receive(0, Channel::control);
      WireReader wire(message);
      command = wire.get<RankCommand>();
      decoding.obey(command, wire);
    }
  } catch (const RankLost& lost) {
    EXPECT_STREQ(lost.what(), "it has died");
  }

  MeshCache cache_;
  Layout layout_;
  std::vector<std::shared_ptr<Links>> links_;
  std::vector<std::jthread> threads_;
};

Request mesh_request(uint64_t seed) {
  return {.prompt = random_tokens(seed, 5 + 3 * seed),
          .sampling = {.temperature = 1, .seed = seed},
          .max_tokens = 12};
}

void expect_states_move(const TinyModel& tiny) {
  const ModelConfig& config = tiny.model.config();
  for (const bool prefills_alone : {true, false}) {
    // Three ranks have two KV heads between them, so one head is held twice.
    const ThreadRanks ranks(config, "pipeline=2,model=3", {1, 2}, KvShard::heads);
    const auto make = [&](const RankLost*) {
      return prefills_alone ? make_split_runner(tiny.runner(kMeshOptions), ranks.lead())
                            : make_split_runner(ranks.lead(), tiny.runner(kMeshOptions));
    };
    Scheduler split({make}, config, 0, {}, kMeshOptions);
    for (const auto& [id, outcome] : run_all(split, {mesh_request(0), mesh_request(1), mesh_request(2)})) {
      Scheduler whole = tiny.scheduler();
      EXPECT_EQ(outcome.ids, run_one(whole, mesh_request(id)).ids);
    }
  }
}

TEST(MeshRunner, AStateMovesBetweenOneRankAndAMesh) {
  expect_states_move(TinyModel("llama", kMeshModel));
  expect_states_move(TinyModel("qwen2", std::string(kMixedWindows) + R"(, "num_attention_heads": 6)"));
}

TEST(MeshRunner, AnswersGoOnOnOtherRanksWhenOneIsLost) {
  const TinyModel tiny("llama", kMeshModel);
  const ModelConfig& config = tiny.model.config();
  const ThreadRanks before(config, "pipeline=3", {1, 1, 1}, KvShard::heads);
  const ThreadRanks after(config, "pipeline=2,data=2", {3, 0}, KvShard::heads);
  Scheduler scheduler({[&](const RankLost* lost) { return (lost == nullptr ? before : after).lead(); }},
                      config, 0, {}, kMeshOptions);
  for (uint64_t id = 0; id < 4; ++id) scheduler.add(id, mesh_request(id));
  Outcomes outcomes;
  while (outcomes[1].ids.size() < 3) step_into(scheduler, outcomes);
  before.lose_a_rank();
  while (!scheduler.is_idle()) step_into(scheduler, outcomes);
  Scheduler alone = tiny.scheduler();
  for (uint64_t id = 0; id < 4; ++id) EXPECT_EQ(outcomes[id].ids, run_one(alone, mesh_request(id)).ids);
  EXPECT_EQ(scheduler.stats().pages, 2 * 12);
}

}  // namespace
}  // namespace shoal::test
