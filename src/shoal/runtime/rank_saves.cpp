#include "shoal/runtime/rank_saves.h"

#include "shoal/checkpoints/checkpoint_files.h"
#include "shoal/tensor/wire_values.h"

namespace shoal {
namespace {

// A follower's answer when it is told the folder.
struct PartReport {
  TensorIndex part;  // if it is not written, without files and checksums
  bool is_written = false;
  std::string failure;
};

// Tells the leader's folder from one of the same name on another machine.
constexpr std::string_view kSavingMark = ".saving";

// A follower sends the small pieces that follow the one asked for too, which saves a round trip for each.
constexpr size_t kBundleBytes = 2 << 20;

using PieceKey = std::pair<std::string, size_t>;
struct SentPiece {
  PieceKey key;
  HostTensor values;
};

std::vector<SentPiece> bundle_from(const NamedPieces& state, const PieceKey& first) {
  std::vector<SentPiece> bundle;
  size_t bytes = 0;
  for (auto entry = state.find(first.first); entry != state.end(); ++entry) {
    if (first.second >= entry->second.size()) continue;
    const HostTensor& values = entry->second[first.second].values;
    bytes += values.bytes.size();
    if (!bundle.empty() && bytes > kBundleBytes) break;
    bundle.push_back({{entry->first, first.second}, values});
  }
  return bundle;
}

TensorIndex write_for_follower(Links& links, int rank, FileSystem& files, const Path& folder,
                               const TensorIndex& outline) {
  std::map<PieceKey, HostTensor> arrived;
  return write_checkpoint_part(files, folder, rank, outline, [&](const std::string& name, size_t piece) {
    if (!arrived.contains({name, piece})) {
      arrived.clear();
      links.send(rank, Channel::saving, pack(name, piece));
      for (SentPiece& sent : unpack<std::vector<SentPiece>>(links.receive(rank, Channel::saving)))
        arrived[sent.key] = std::move(sent.values);
    }
    return std::exchange(arrived.at({name, piece}), {});
  });
}

}  // namespace

OtherParts parts_from_followers(std::shared_ptr<Links> links, std::vector<int> followers, FileSystem& files) {
  return [links = std::move(links), followers = std::move(followers), &files](
             const Path& folder, const std::function<void()>& write_own) {
    files.create(folder / kSavingMark)->close();
    for (const int rank : followers)
      links->send(rank, Channel::saving, pack(std::filesystem::absolute(folder)));
    write_own();
    std::vector<TensorIndex> parts;
    for (const int rank : followers) {
      const auto report = unpack<PartReport>(links->receive(rank, Channel::saving));
      if (!report.failure.empty()) fail("rank {}: {}", rank, report.failure);
      parts.push_back(report.is_written ? report.part
                                        : write_for_follower(*links, rank, files, folder, report.part));
      if (!report.is_written) links->send(rank, Channel::saving, "");
    }
    files.remove_all(folder / kSavingMark);
    return parts;
  };
}

void PartSaver::save(const NamedPieces& state, bool may_copy) {
  if (saving_.valid()) saving_.get();
  std::optional<NamedPieces> copy = may_copy ? copy_if_room(state, resources_.spare_memory()) : std::nullopt;
  if (!copy) {
    write(state);
    return;
  }
  saving_ = std::async(std::launch::async, [this, owned = std::move(*copy)]() mutable {
    write(owned);
    owned.clear();
  });
}

void PartSaver::write(const NamedPieces& state) const {
  const auto folder = unpack<Path>(links_->receive(0, Channel::saving));
  PartReport report{.is_written = resources_.files != nullptr && path_exists(folder / kSavingMark)};
  try {
    report.part = report.is_written ? write_checkpoint_part(*resources_.files, folder, links_->rank(), state)
                                    : outline_of(state);
  } catch (const std::exception& error) {
    report.failure = error.what();
  }
  links_->send(0, Channel::saving, pack(report));
  if (report.is_written) return;
  for (Message request; !(request = links_->receive(0, Channel::saving)).empty();)
    links_->send(0, Channel::saving, pack(bundle_from(state, unpack<PieceKey>(request))));
}

}  // namespace shoal
