#include <gtest/gtest.h>

#include <thread>

#include "infer/tiny_model.h"
#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/infer/mesh/mesh_runner.h"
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
  Scheduler alone = tiny.scheduler(kMeshOptions);
  // Three ranks have two KV heads between them, so one head is held twice.
  for (const auto& [mesh, shard] :
       {std::pair{"pipeline=2,model=3", KvShard::heads}, {"pipeline=2,model=2", KvShard::batch}}) {
    SCOPED_TRACE(mesh);
    const ThreadRanks ranks(config, mesh, {1, 2}, shard);
    Scheduler spread({[&](const RankLost*) { return ranks.lead(); }}, config, 0, {}, kMeshOptions);
    for (const auto& [from, to] : {std::pair{&alone, &spread}, {&spread, &alone}}) {
      const uint64_t first = from == &alone ? 1 : 3;
      for (const uint64_t id : {first, first + 1}) from->prefill(id, mesh_request(id));
      while (!from->is_idle()) {
        for (Update& update : from->step())
          to->insert(update.id, mesh_request(update.id), update.state.value());
      }
      const Outcomes outcomes = run_all(*to, {});
      ASSERT_EQ(outcomes.size(), 2);
      for (const auto& [id, outcome] : outcomes) {
        Scheduler whole = tiny.scheduler();
        EXPECT_EQ(outcome.cached_tokens, std::ssize(mesh_request(id).prompt) - 1);
        EXPECT_EQ(outcome.ids, run_one(whole, mesh_request(id)).ids);
      }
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
