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

TensorIndex write_for_follower(Links& links, int rank, FileSystem& files, const Path& folder,
                               const TensorIndex& outline) {
  return write_checkpoint_part(files, folder, rank, outline, [&](const std::string& name, size_t piece) {
    links.send(rank, Channel::saving, pack(name, piece));
    return unpack<HostTensor>(links.receive(rank, Channel::saving));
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
  for (Message request; !(request = links_->receive(0, Channel::saving)).empty();) {
    const auto [name, piece] = unpack<std::pair<std::string, size_t>>(request);
    links_->send(0, Channel::saving, pack(state.at(name).at(piece).values));
  }
}

}  // namespace shoal
