#include "shoal/infer/mesh/mesh_runner.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>

#include "shoal/infer/mesh/step_wire.h"
#include "shoal/tensor/wire_values.h"

namespace shoal {
namespace {

// Pages that are read must not queue behind the results of steps in flight.
constexpr Channel kPagesChannel = Channel::saving;

// Calls `visit` with the offsets of each page's heads in the pools of `whole` and in those with only `heads`.
void for_each_head(
    const KvLayout& whole, const LayerHeads& heads,
    const std::function<void(size_t pool, size_t in_whole, size_t in_part, size_t bytes)>& visit) {
  for (size_t pool = 0; pool < 2 * heads.size(); ++pool) {
    const KvLayout::Layer& layer = whole.layers.at(pool / 2);
    const size_t bytes = whole.head_bytes(pool);
    for (int64_t page = 0, in_part = 0; bytes > 0 && page < whole.groups[layer.group].pages; ++page) {
      for (const int64_t head : heads[pool / 2])
        visit(pool, (page * layer.kv_heads + head) * bytes, in_part++ * bytes, bytes);
    }
  }
}

// The one rank of each replica whose tokens count.
bool is_sampler(const Mesh& mesh, int rank) {
  return mesh.index_along({"seq", "model"}, rank) == 0 &&
         mesh.index_along({"pipeline"}, rank) + 1 == mesh.size_along({"pipeline"});
}

class MeshRunner final : public PagedRunner {
 public:
  MeshRunner(std::shared_ptr<Links> links, Layout layout, const MeshCache& cache, ModelShard* own,
             std::function<void()> check)
      : check_(std::move(check)),
        links_(std::move(links)),
        layout_(std::move(layout)),
        mesh_(layout_.mesh),
        cache_(cache),
        replica_pools_(pools_of_replica(mesh_, cache.shard)),
        samplers_(mesh_.size_along(batch_axes())) {
    if (own != nullptr) own_.emplace(*own, cache);
    tell([](int) { return pack(RankCommand::open_cache); });
    for (const int rank : mesh_.ranks()) {
      if (is_sampler(mesh_, rank)) samplers_[replica_of(rank)] = rank;
      heads_[rank] = unpack<LayerHeads>(links_->receive(rank, Channel::control));
    }
  }

  ~MeshRunner() override {
    try {
      tell([](int) { return pack(RankCommand::close_cache); });
    } catch (const RankLost&) {  // NOLINT(bugprone-empty-catch): that has ended them all
    }
  }

  Capacity capacity() const override {
    return {pool_count(mesh_, cache_.shard), cache_.layout, mesh_.size_along({"pipeline"})};
  }

  void start(std::span<const SequenceStep> sequences) override {
    std::vector<size_t> by_pool(sequences.size());
    std::iota(by_pool.begin(), by_pool.end(), 0);
    std::ranges::stable_sort(by_pool, {}, [&](size_t index) { return sequences[index].pool; });
    Shares& shares = flights_.emplace_back(samplers_.size());
    // A spec may have the ranks along `data` gather weights together.
    std::vector<bool> is_busy(mesh_.size_along({"data"}), !layout_.specs.empty());
    for (const size_t index : by_pool) {
      const int64_t replica = sequences[index].pool / replica_pools_;
      shares[replica].push_back(index);
      is_busy[mesh_.index_along({"data"}, samplers_[replica])] = true;
    }
    tell([&](int rank) {
      if (!is_busy[mesh_.index_along({"data"}, rank)]) return Message();
      const int64_t replica = replica_of(rank);
      std::vector<SentStep> steps;
      for (const size_t index : shares[replica])
        steps.push_back(SentStep::of(sequences[index], rank == samplers_[replica]));
      return pack(RankCommand::decode, steps);
    });
  }

  std::vector<StepResult> finish() override {
    const Shares shares = std::move(flights_.front());
    flights_.pop_front();
    std::vector<StepResult> results;
    for (const std::vector<size_t>& share : shares) results.resize(results.size() + share.size());
    for (size_t replica = 0; replica < shares.size(); ++replica) {
      if (shares[replica].empty()) continue;
      const Message reply = links_->receive(samplers_[replica], Channel::control);
      WireReader reader(reply);
      for (const size_t index : shares[replica]) results[index] = next_value<StepResult>(reader);
    }
    if (check_) check_();
    return results;
  }

  KvPages read(int32_t pool, const PageLists& pages) override {
    tell([&](int rank) { return holds(rank, pool) ? pack(RankCommand::read_pages, pages) : Message(); });
    KvPages all = KvPages::blank(cache_.layout.of_only(pages));
    for (const int rank : mesh_.ranks()) {
      if (!holds(rank, pool)) continue;
      const Message reply = links_->receive(rank, kPagesChannel);
      WireReader reader(reply);
      const auto heads = next_value<LayerHeads>(reader);
      const auto part = next_value<std::vector<std::string>>(reader);
      for_each_head(all.layout, heads, [&](size_t index, size_t to, size_t from, size_t bytes) {
        part.at(index).copy(&all.pools[index].at(to), bytes, from);
      });
    }
    return all;
  }

  void write(int32_t pool, const KvPages& copies, const PageLists& pages) override {
    tell([&](int rank) {
      return holds(rank, pool) ? pack(RankCommand::write_pages, pages, of_rank(copies.pools, rank))
                               : Message();
    });
  }

 private:
  // For each replica, which of a step's sequences it has.
  using Shares = std::vector<std::vector<size_t>>;

  int64_t replica_of(int rank) const { return mesh_.index_along(batch_axes(), rank); }

  bool holds(int rank, int32_t pool) const {
    return replica_of(rank) == pool / replica_pools_ &&
           (replica_pools_ == 1 || mesh_.index_along({"model"}, rank) == pool % replica_pools_);
  }

  // The keys and values of the layers that the rank caches; the others are left empty.
  std::vector<std::string> of_rank(const std::vector<std::string>& pools, int rank) const {
    const LayerHeads& heads = heads_.at(rank);
    std::vector<std::string> own(pools.size());
    for (size_t pool = 0; pool < pools.size(); ++pool) {
      if (!heads[pool / 2].empty()) own[pool] = pools[pool];
    }
    return own;
  }

  // Each rank gets its message, unless that is empty. This one goes last, as it obeys at once.
  void tell(const std::function<Message(int rank)>& message_for) {
    try {
      for (const int rank : mesh_.ranks()) {
        if (rank == 0) continue;
        if (Message message = message_for(rank); !message.empty())
          links_->send(rank, Channel::control, std::move(message));
      }
      if (!own_) return;
      const Message message = message_for(0);
      if (WireReader wire(message); !message.empty()) own_->obey(wire.get<RankCommand>(), wire);
    } catch (const RankLost&) {
      throw;
    } catch (const std::exception& error) {
      // The others are left in the middle of a step.
      const std::string reason = fmt::format("rank 0 failed: {}", error.what());
      links_->abandon(reason);
      throw RankLost(0, reason);
    }
  }

  std::function<void()> check_;  // first, as it may keep the ranks alive
  std::shared_ptr<Links> links_;
  Layout layout_;
  const Mesh& mesh_;
  MeshCache cache_;
  int64_t replica_pools_;
  std::map<int, LayerHeads> heads_;  // that each rank caches
  std::vector<int> samplers_;        // by replica
  std::optional<DecodingRank> own_;
  std::deque<Shares> flights_;
};

}  // namespace

void DecodingRank::obey(RankCommand command, WireReader& arguments) {
  if (command == RankCommand::open_cache) {
    decoder_.emplace(shard_, cache_);
    shard_.rank().links->send(0, Channel::control, pack(decoder_->heads()));
  }
  if (!decoder_) fail("rank 0 gave a command to decode with no cache open");
  if (command == RankCommand::decode) decode(*decoder_, arguments);
  if (command == RankCommand::read_pages) read(*decoder_, next_value<PageLists>(arguments));
  if (command == RankCommand::write_pages) write(*decoder_, arguments);
  if (command == RankCommand::close_cache) decoder_.reset();
}

void DecodingRank::decode(ShardDecoder& decoder, WireReader& arguments) const {
  const auto sent = next_value<std::vector<SentStep>>(arguments);
  std::vector<SequenceStep> steps(sent.size());
  std::ranges::transform(sent, steps.begin(), &SentStep::view);
  // Ranks that gather the head together must all run it, also those with nothing to draw.
  const std::vector<StepResult> results =
      decoder.step(steps, {.tokens = 1, .sequences = shard_.shards().gathers ? 1 : 0});
  if (results.empty() || !is_sampler(shard_.rank().mesh, shard_.rank().number)) return;
  WireWriter writer;
  for (const StepResult& result : results) carry(writer, result);
  shard_.rank().links->send(0, Channel::control, writer.take());
}

void DecodingRank::read(ShardDecoder& decoder, const PageLists& pages) const {
  shard_.rank().links->send(0, kPagesChannel, pack(decoder.heads(), decoder.cache().read(pages).pools));
}

void DecodingRank::write(ShardDecoder& decoder, WireReader& arguments) const {
  const auto pages = next_value<PageLists>(arguments);
  const auto stage = next_value<std::vector<std::string>>(arguments);
  KvPages part = KvPages::blank(decoder.cache().layout().of_only(pages));
  for_each_head(cache_.layout.of_only(pages), decoder.heads(),
                [&](size_t pool, size_t from, size_t to, size_t bytes) {
                  stage.at(pool).copy(&part.pools[pool][to], bytes, from);
                });
  decoder.cache().write(part, pages);
}

std::unique_ptr<PagedRunner> lead_steps(std::shared_ptr<Links> links, const Layout& layout,
                                        const MeshCache& cache, ModelShard* own,
                                        std::function<void()> check) {
  return std::make_unique<MeshRunner>(std::move(links), layout, cache, own, std::move(check));
}

}  // namespace shoal
