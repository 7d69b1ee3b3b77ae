#include "shoal/infer/mesh/mesh_runner.h"

#include <algorithm>
#include <numeric>

#include "shoal/infer/mesh/step_wire.h"

namespace shoal {
namespace {

enum class Order : uint8_t { step, read, write, end };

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

// Does what rank 0 orders, also on rank 0.
class StepFollower {
 public:
  StepFollower(ModelShard& shard, const MeshCache& cache)
      : shard_(shard), links_(*shard.rank().links), whole_(cache.layout), decoder_(shard, cache) {}

  // False after the last.
  bool obey(const Message& message) {
    WireReader reader(message);
    const auto order = reader.get<Order>();
    if (order == Order::step) step(reader);
    if (order == Order::read) read(reader.list<int32_t>());
    if (order == Order::write) write(reader);
    return order != Order::end;
  }

 private:
  void step(WireReader& reader) {
    const ReceivedSteps received(reader);
    const std::vector<StepResult> results = decoder_.step(received.steps(), {.tokens = 1});
    if (results.empty() || !is_sampler(shard_.rank().mesh, links_.rank())) return;
    WireWriter writer;
    for (const StepResult& result : results) put_result(writer, result);
    links_.send(0, Channel::control, writer.take());
  }

  void read(const std::vector<int32_t>& pages) {
    WireWriter writer;
    writer.put(decoder_.heads());
    for (const HostTensor& pool : decoder_.cache().read(pages).pools) writer.put(pool.bytes);
    links_.send(0, kPagesChannel, writer.take());
  }

  void write(WireReader& reader) {
    const std::vector<int32_t> pages = reader.list<int32_t>();
    const KvLayout& layout = decoder_.cache().layout();
    std::vector<std::string> pools = KvPages::blank_pools(layout, std::ssize(pages));
    for (std::string& pool : pools) {
      const std::string_view all = reader.bytes();
      for_each_head(whole_, decoder_.heads(), std::ssize(pages),
                    [&](size_t from, size_t to, size_t bytes) { all.copy(&pool[to], bytes, from); });
    }
    decoder_.cache().write(KvPages::of(layout, std::ssize(pages), std::move(pools)), pages);
  }

  ModelShard& shard_;
  Links& links_;
  KvLayout whole_;
  ShardDecoder decoder_;
};

class MeshRunner final : public StepRunner {
 public:
  MeshRunner(std::shared_ptr<Links> links, Layout layout, const MeshCache& cache, ModelShard* own)
      : links_(std::move(links)),
        layout_(std::move(layout)),
        mesh_(layout_.mesh),
        cache_(cache),
        replica_pools_(pools_of_replica(mesh_, cache.shard)),
        samplers_(mesh_.size_along(batch_axes())) {
    if (own != nullptr) own_.emplace(*own, cache);
    for (const int rank : mesh_.ranks()) {
      if (is_sampler(mesh_, rank)) samplers_[replica_of(rank)] = rank;
      if (rank != 0) links_->receive(rank, Channel::control);
    }
  }

  ~MeshRunner() override {
    try {
      order([](int) { return WireWriter().put(Order::end).take(); });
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
    order([&](int rank) {
      if (!is_busy[mesh_.index_along({"data"}, rank)]) return Message();
      const int64_t replica = replica_of(rank);
      WireWriter writer;
      writer.put(Order::step).put(shares[replica].size());
      for (const size_t index : shares[replica])
        put_step(writer, sequences[index], rank == samplers_[replica]);
      return writer.take();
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
      for (const size_t index : shares[replica]) results[index] = get_result(reader);
    }
    return results;
  }

  KvPages read(int32_t pool, const std::vector<int32_t>& pages) override {
    order([&](int rank) {
      return holds(rank, pool) ? WireWriter().put(Order::read).put(pages).take() : Message();
    });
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
    order([&](int rank) {
      if (!holds(rank, pool)) return Message();
      WireWriter writer;
      writer.put(Order::write).put(pages);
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
  void order(const std::function<Message(int rank)>& message_for) {
    try {
      for (const int rank : mesh_.ranks()) {
        if (rank == 0) continue;
        if (Message message = message_for(rank); !message.empty())
          links_->send(rank, Channel::control, std::move(message));
      }
      if (const Message message = own_ ? message_for(0) : Message(); !message.empty()) own_->obey(message);
    } catch (const RankLost&) {
      throw;
    } catch (const std::exception& error) {
      // The others are left in the middle of a step.
      const std::string reason = fmt::format("rank 0 failed: {}", error.what());
      links_->abandon(reason);
      throw RankLost(0, reason);
    }
  }

  std::shared_ptr<Links> links_;
  Layout layout_;
  const Mesh& mesh_;
  MeshCache cache_;
  int64_t replica_pools_;
  std::vector<int> samplers_;  // by replica
  std::optional<StepFollower> own_;
  std::deque<Shares> flights_;
};

}  // namespace

std::unique_ptr<StepRunner> lead_steps(std::shared_ptr<Links> links, const Layout& layout,
                                       const MeshCache& cache, ModelShard* own) {
  return std::make_unique<MeshRunner>(std::move(links), layout, cache, own);
}

void follow_steps(ModelShard& shard, const MeshCache& cache, const std::function<void()>& check) {
  StepFollower follower(shard, cache);
  Links& links = *shard.rank().links;
  links.send(0, Channel::control, "ready");
  for (bool goes_on = true; goes_on;) {
    const Message order = links.receive(0, Channel::control);
    if (check) check();
    goes_on = follower.obey(order);
  }
}

}  // namespace shoal
