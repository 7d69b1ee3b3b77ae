#include "shoal/parallel/mesh.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <set>

#include "shoal/base/error.h"
#include "shoal/base/wording.h"

namespace shoal {
namespace {

constexpr int64_t kMostRanks = 1 << 20;

// What torchtitan, Megatron and MaxText call the axes.
constexpr auto kForeignAxes = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"pp", "pipeline"},
    {"stage", "pipeline"},
    {"dp", "data"},
    {"ep", "expert"},
    {"dp_shard", "fsdp"},
    {"cp", "seq"},
    {"sp", "seq"},
    {"context", "seq"},
    {"sequence", "seq"},
    {"tp", "model"},
    {"tensor", "model"},
});

std::string_view usual_axis_name(std::string_view name) {
  for (const auto& [theirs, ours] : kForeignAxes) {
    if (name == theirs) return ours;
  }
  return name;
}

// Errors quote `text`, or without one the sizes.
Shape resolved(Shape sizes, int64_t rank_count, std::string_view text = "") {
  const std::string given = text.empty() ? fmt::format("({})", fmt::join(sizes, ", ")) : std::string(text);
  int64_t known = 1;
  for (const int64_t size : sizes) {
    if (size < 1 && size != -1) fail_input("mesh {}: a size must be at least 1, or -1", given);
    if (std::abs(size) > kMostRanks / known) fail_input("mesh {}: more than {} ranks", given, kMostRanks);
    known *= std::abs(size);
  }
  if (std::ranges::count(sizes, -1) > 1) fail_input("mesh {}: only one size may be -1", given);
  if (const auto open = std::ranges::find(sizes, -1); open != sizes.end()) {
    if (rank_count == 0) fail_input("mesh {}: -1 needs a number of ranks to fill", given);
    if (rank_count < known || rank_count % known != 0) {
      fail_input(
          "mesh {}: the other sizes make {} ranks, which does not divide {}, the count of threads, processes "
          "or devices that -1 fills",
          given, known, rank_count);
    }
    *open = rank_count / known;
  } else if (rank_count > 0 && known != rank_count) {
    fail_input("mesh {} has {} ranks, and there are {}", given, known, rank_count);
  }
  return sizes;
}

std::vector<int> ranks_in_order(int64_t count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

Shape sizes_in(std::string_view text, std::string_view where = "mesh") {
  const AxisNames known(kMeshAxes.begin(), kMeshAxes.end());
  Shape sizes(known.size());
  std::string rest(text);
  std::erase(rest, ' ');
  for (size_t start = 0, end = 0; start < rest.size(); start = end + 1) {
    end = std::min(rest.find(',', start), rest.size());
    const size_t equals = std::min(rest.find('=', start), end);
    const std::string name = rest.substr(start, equals - start);
    const auto axis = std::ranges::find(known, name);
    if (axis == known.end()) {
      fail_input("{} {}: '{}' is not one of the axes {}{}", where, text, name, comma_list(known),
                 did_you_mean(usual_axis_name(name), known));
    }
    int64_t& size = sizes[axis - known.begin()];
    if (size != 0) fail_input("{} {}: {} is given twice", where, text, name);
    const char* last = rest.data() + end;
    if (equals == end || std::from_chars(&rest[equals + 1], last, size).ptr != last ||
        (size < 1 && size != -1))
      fail_input("{} {}: {} needs a size of at least 1, or -1, as in {}=2", where, text, name, name);
  }
  std::ranges::replace(sizes, 0, 1);
  return sizes;
}

}  // namespace

Mesh::Mesh(Shape sizes, AxisNames names, int64_t rank_count) {
  std::vector<int> ranks = ranks_in_order(element_count(resolved(sizes, rank_count)));
  *this = Mesh(std::move(sizes), std::move(names), std::move(ranks));
}

Mesh::Mesh(Shape sizes, AxisNames names, std::vector<int> ranks)
    : sizes_(resolved(std::move(sizes), std::ssize(ranks))),
      names_(std::move(names)),
      ranks_(std::move(ranks)) {
  for (size_t axis = names_.empty() ? 0 : sizes_.size(); axis < sizes_.size(); ++axis)
    names_.push_back(std::to_string(axis));
  if (names_.size() != sizes_.size() || std::set(names_.begin(), names_.end()).size() != names_.size())
    fail_input("a mesh of {} axes needs as many different names, not {}", sizes_.size(), comma_list(names_));
  if (ranks_.empty() || std::set(ranks_.begin(), ranks_.end()).size() != ranks_.size())
    fail_input("a mesh needs ranks, each of them once");
}

Mesh Mesh::hybrid(Shape within, Shape across, AxisNames names, int64_t hosts, int64_t ranks_per_host) {
  within = resolved(std::move(within), ranks_per_host);
  across = resolved(std::move(across), hosts);
  if (within.size() != across.size()) fail_input("the two shapes of a hybrid mesh need equally many axes");
  Shape sizes(within.size());
  std::ranges::transform(within, across, sizes.begin(), std::multiplies());
  std::vector<int> ranks = ranks_in_order(element_count(resolved(sizes, 0)));
  for (int& rank : ranks) {
    int64_t rest = rank;
    int64_t on_host = 0;
    int64_t host = 0;
    int64_t rank_step = 1;
    int64_t host_step = 1;
    for (size_t axis = sizes.size(); axis-- > 0; rest /= sizes[axis]) {
      on_host += rest % within[axis] * rank_step;
      host += rest % sizes[axis] / within[axis] * host_step;
      rank_step *= within[axis];
      host_step *= across[axis];
    }
    rank = static_cast<int>(host * rank_step + on_host);
  }
  return {std::move(sizes), std::move(names), std::move(ranks)};
}

Mesh Mesh::parse(std::string_view text, int64_t rank_count, std::string_view across, int64_t hosts) {
  const auto count_for = [](const Shape& sizes, int64_t count) {
    return std::ranges::count(sizes, -1) > 0 ? count : 0;
  };
  const Shape within = sizes_in(text);
  const Shape between = sizes_in(across);
  const Shape host_sizes = resolved(between, count_for(between, hosts), across);
  const int64_t host_count = element_count(host_sizes);
  return hybrid(resolved(within, count_for(within, rank_count / host_count), text), host_sizes,
                {kMeshAxes.begin(), kMeshAxes.end()}, host_count, 0);
}

void Mesh::check_text(std::string_view text, std::string_view where) { sizes_in(text, where); }

bool Mesh::has_axis(std::string_view name) const { return std::ranges::count(names_, name) > 0; }

bool Mesh::has_rank(int rank) const { return std::ranges::count(ranks_, rank) > 0; }

Mesh::Stride Mesh::stride_of(std::string_view name) const {
  int64_t step = 1;
  for (size_t axis = sizes_.size(); axis-- > 0; step *= sizes_[axis]) {
    if (names_[axis] == name) return {sizes_[axis], step};
  }
  return {1, 1};
}

int64_t Mesh::place_of(int rank) const {
  if (rank >= 0 && rank < size() && ranks_[rank] == rank) return rank;
  if (!has_rank(rank)) fail_input("rank {} is not in the mesh {}", rank, to_string());
  return std::ranges::find(ranks_, rank) - ranks_.begin();
}

int64_t Mesh::size_along(const AxisNames& axes) const {
  int64_t size = 1;
  for (const std::string& axis : axes) size *= stride_of(axis).size;
  return size;
}

int64_t Mesh::index_along(const AxisNames& axes, int rank) const {
  const int64_t place = place_of(rank);
  int64_t index = 0;
  for (const std::string& axis : axes) {
    const auto [size, step] = stride_of(axis);
    index = index * size + place / step % size;
  }
  return index;
}

std::vector<int> Mesh::ranks_along(const AxisNames& axes, int rank) const {
  std::vector<int64_t> places = {place_of(rank)};
  for (const std::string& axis : axes) {
    const auto [size, step] = stride_of(axis);
    std::vector<int64_t> more;
    for (const int64_t place : places) {
      for (int64_t index = 0; index < size; ++index)
        more.push_back(place + (index - place / step % size) * step);
    }
    places = std::move(more);
  }
  std::vector<int> ranks;
  ranks.reserve(places.size());
  for (const int64_t place : places) ranks.push_back(ranks_[place]);
  return ranks;
}

std::string Mesh::to_string() const {
  std::vector<std::string> axes;
  for (size_t axis = 0; axis < sizes_.size(); ++axis) {
    if (sizes_[axis] > 1) axes.push_back(fmt::format("{}={}", names_[axis], sizes_[axis]));
  }
  return axes.empty() ? "data=1" : fmt::to_string(fmt::join(axes, ","));
}

}  // namespace shoal
