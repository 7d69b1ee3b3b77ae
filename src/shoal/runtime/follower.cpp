#include "shoal/runtime/follower.h"

#include "shoal/comm/commands.h"
#include "shoal/infer/mesh/mesh_runner.h"
#include "shoal/runtime/rank_saves.h"
#include "shoal/runtime/weight_transfer.h"
#include "shoal/tensor/wire_values.h"

namespace shoal {
namespace {

// False after the last command.
bool obey(Links& links, const JobSetup& setup, RankJob& job, PartSaver& saver, DecodingRank& decoding) {
  const Message message = links.receive(0, Channel::control);
  WireReader wire(message);
  const auto reply_if_first = [&](const auto& result) {
    if (job.shard.everyone().index() == 0) links.send(0, Channel::control, pack(result));
  };
  switch (const auto command = next_value<RankCommand>(wire)) {
    case RankCommand::end:
      return false;
    case RankCommand::step: {
      const auto number = next_value<int64_t>(wire);
      const auto rate = next_value<double>(wire);
      reply_if_first(job.trainer.value().step(number, next_value<std::vector<Example>>(wire), rate));
      break;
    }
    case RankCommand::merge:
      job.trainer.value().merge(next_value<double>(wire));
      break;
    case RankCommand::predict: {
      const auto predictor = next_value<Predictor>(wire);
      const auto micro_batch = next_value<std::optional<int64_t>>(wire);
      reply_if_first(job.predict(predictor, next_value<std::vector<Example>>(wire), micro_batch));
      break;
    }
    case RankCommand::save:
      saver.save(job.trainer.value().optimizer().state(), next_value<bool>(wire));
      break;
    case RankCommand::tensor:
      links.send(0, Channel::control,
                 pack(job.trainer.value().optimizer().state(next_value<std::string>(wire))));
      break;
    case RankCommand::adapt:
      job.adapt(next_value<AdapterChange>(wire), setup);
      break;
    default:
      if (command == RankCommand::decode) job.weight_files.check_often();
      decoding.obey(command, wire);
  }
  return true;
}

}  // namespace

void follow(const std::shared_ptr<Links>& links, RankResources resources,
            const std::function<void(RankJob&)>& on_loss) {
  // These may be waiting on the links, so they must outlast the abandoning of those.
  std::optional<RankJob> job;
  std::optional<DecodingRank> decoding;
  PartSaver saver(links, resources);
  try {
    const JobSetup setup = decode_setup(links->receive(0, Channel::control));
    if (!resources.reader) resources.reader = remote_reader(links, resources.files != nullptr);
    job.emplace(setup, links->rank(), links, resources);
    resources.reader = nullptr;
    end_weight_requests(*links);
    decoding.emplace(job->shard, mesh_cache_of(setup));
    while (obey(*links, setup, *job, saver, *decoding)) {
    }
  } catch (const RankLost&) {
    if (job && on_loss) on_loss(*job);
    throw;
  } catch (const DeviceOutOfMemory&) {
    links->abandon(fmt::format("rank {} {} on its device", links->rank(), kRanOutOfMemory));
    throw;
  } catch (const std::bad_alloc&) {
    links->abandon(fmt::format("rank {} {}", links->rank(), kRanOutOfMemory));
    throw;
  } catch (const std::exception& error) {
    links->abandon(fmt::format("rank {} failed: {}", links->rank(), error.what()));
    throw;
  }
}

}  // namespace shoal
