#include "shoal/infer/mesh/mesh_runner.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "shoal/infer/mesh/step_wire.h"
#include "shoal/tensor/wire_values.h"

namespace shoal {
namespace {

// Pages that are read must not queue behind the results of steps in flight.
constexpr Channel kPagesChannel = Channel::saving;

// Calls `visit` with the offsets of each page's heads in a pool of `whole` and in one with only `heads`.
void for_each_head(const KvLayout& whole, const std::vector<int64_t>& heads, int64_t pages,
                   const std::function<void(size_t in_whole, size_t in_part, size_t bytes)>& visit) {
  const size_t bytes = whole.bytes_per_token() * whole.page_size / (2 * whole.layers * whole.kv_heads);
  for (int64_t page = 0; page < pages; ++page) {
    for (size_t i = 0; i < heads.size(); ++i)
      visit((page * whole.kv_heads + heads[i]) * bytes, (page * heads.size() + i) * bytes, bytes);
  }
}

// The one rank of each replica whose tokens count.
bool is_sampler(const Mesh& mesh, int rank) {
  return mesh.index_along({"model"}, rank) == 0 &&
         mesh.index_along({"pipeline"}, rank) + 1 == mesh.size_along({"pipeline"});
}

class MeshRunner final : public StepRunner {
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
      links_->receive(rank, Channel::control);
    }
  }

  ~MeshRunner() override {
    try {
      tell([](int) { return pack(RankCommand::close_cache); });
    } catch (const RankLost&) {  // NOLINT(bugprone-empty-catch): that has ended them all
    }
  }

  Capacity capacity() const override {
    return {pool_count(mesh_, cache_.shard), cache_.pages, mesh_.size_along({"pipeline"})};
  }

  void start(std::span<const SequenceStep> sequences) override {
    std::vector<size_t> by_pool(sequences.size());
    std::iota(by_pool.begin(), by_pool.end(), 0);
    std::ranges::stable_sort(by_pool, {}, [&](size_t index) { return sequences[index].pool; });
    Shares& shares = flights_.emplace_back(samplers_.size());
    std::vector<bool> is_busy(mesh_.size_along({"data"}));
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

  KvPages read(int32_t pool, const std::vector<int32_t>& pages) override {
    tell([&](int rank) { return holds(rank, pool) ? pack(RankCommand::read_pages, pages) : Message(); });
    std::vector<std::string> pools = KvPages::blank_pools(cache_.layout, std::ssize(pages));
    for (const int rank : mesh_.ranks()) {
      if (!holds(rank, pool)) continue;
      const Message reply = links_->receive(rank, kPagesChannel);
      WireReader reader(reply);
      const std::vector<int64_t> heads = reader.list<int64_t>();
      for (std::string& all : of_stage(std::span(pools), rank)) {
        const std::string_view part = reader.bytes();
        for_each_head(cache_.layout, heads, std::ssize(pages),
                      [&](size_t to, size_t from, size_t bytes) { part.copy(&all[to], bytes, from); });
      }
    }
    return KvPages::of(cache_.layout, std::ssize(pages), std::move(pools));
  }

  void write(int32_t pool, const KvPages& copies, const std::vector<int32_t>& pages) override {
    tell([&](int rank) {
      if (!holds(rank, pool)) return Message();
      WireWriter writer;
      writer.put(RankCommand::write_pages).put(pages);
      for (const HostTensor& all : of_stage(std::span(copies.pools), rank)) writer.put(all.bytes);
      return writer.take();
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

  // The keys and values of the rank's layers.
  template <class Pool>
  std::span<Pool> of_stage(std::span<Pool> pools, int rank) const {
    const auto stage = layout_.stage_layers.begin() + mesh_.index_along({"pipeline"}, rank);
    return pools.subspan(2 * std::reduce(layout_.stage_layers.begin(), stage), 2 * *stage);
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
  std::vector<int> samplers_;  // by replica
  std::optional<DecodingRank> own_;
  std::deque<Shares> flights_;
};

}  // namespace

void DecodingRank::obey(RankCommand command, WireReader& arguments) {
  if (command == RankCommand::open_cache) {
    decoder_.emplace(shard_, cache_);
    shard_.rank().links->send(0, Channel::control, "ready");
  }
  if (!decoder_) fail("rank 0 gave a command to decode with no cache open");
  if (command == RankCommand::decode) decode(*decoder_, arguments);
  if (command == RankCommand::read_pages) read(*decoder_, arguments.list<int32_t>());
  if (command == RankCommand::write_pages) write(*decoder_, arguments);
  if (command == RankCommand::close_cache) decoder_.reset();
}

void DecodingRank::decode(ShardDecoder& decoder, WireReader& arguments) const {
  const auto sent = next_value<std::vector<SentStep>>(arguments);
  std::vector<SequenceStep> steps(sent.size());
  std::ranges::transform(sent, steps.begin(), &SentStep::view);
  const std::vector<StepResult> results = decoder.step(steps, {.tokens = 1});
  if (results.empty() || !is_sampler(shard_.rank().mesh, shard_.rank().number)) return;
  WireWriter writer;
  for (const StepResult& result : results) carry(writer, result);
  shard_.rank().links->send(0, Channel::control, writer.take());
}

void DecodingRank::read(ShardDecoder& decoder, const std::vector<int32_t>& pages) const {
  WireWriter writer;
  writer.put(decoder.heads());
  for (const HostTensor& pool : decoder.cache().read(pages).pools) writer.put(pool.bytes);
  shard_.rank().links->send(0, kPagesChannel, writer.take());
}

void DecodingRank::write(ShardDecoder& decoder, WireReader& arguments) const {
  const std::vector<int32_t> pages = arguments.list<int32_t>();
  const KvLayout& layout = decoder.cache().layout();
  std::vector<std::string> pools = KvPages::blank_pools(layout, std::ssize(pages));
  for (std::string& pool : pools) {
    const std::string_view all = arguments.bytes();
    for_each_head(cache_.layout, decoder.heads(), std::ssize(pages),
                  [&](size_t from, size_t to, size_t bytes) { all.copy(&pool[to], bytes, from); });
  }
  decoder.cache().write(KvPages::of(layout, std::ssize(pages), std::move(pools)), pages);
}

std::unique_ptr<StepRunner> lead_steps(std::shared_ptr<Links> links, const Layout& layout,
                                       const MeshCache& cache, ModelShard* own, std::function<void()> check) {
  return std::make_unique<MeshRunner>(std::move(links), layout, cache, own, std::move(check));
}

}  // namespace shoal
