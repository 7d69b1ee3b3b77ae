#include "shoal/formats/gguf_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "shoal/base/json.h"
#include "shoal/base/strings.h"
#include "shoal/formats/gguf_blocks.h"
#include "shoal/formats/safetensors.h"

namespace shoal {
namespace {

// Many times those of any real model.
constexpr uint64_t kMostGgufHeaderBytes = 256 << 20;
constexpr uint64_t kMostGgufEntries = 1 << 16;  // keys, tensors, or items in a list of settings
constexpr uint64_t kMostGgufItems = 1 << 22;

constexpr uint32_t kGgufFlag = 7;
constexpr uint32_t kGgufText = 8;
constexpr uint32_t kGgufList = 9;
// By kind: u8, i8, u16, i16, u32, i32, f32, a flag, text, a list, u64, i64, f64.
constexpr std::array<uint64_t, 13> kGgufValueBytes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

template <class T>
T stored_as(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

double gguf_number(uint32_t kind, const char* bytes) {
  const auto as = []<class T>(const char* at) { return static_cast<double>(stored_as<T>(at)); };
  switch (kind) {
    case 1:
      return as.operator()<int8_t>(bytes);
    case 2:
      return as.operator()<uint16_t>(bytes);
    case 3:
      return as.operator()<int16_t>(bytes);
    case 4:
      return as.operator()<uint32_t>(bytes);
    case 5:
      return as.operator()<int32_t>(bytes);
    case 6:
      return as.operator()<float>(bytes);
    case 10:
      return as.operator()<uint64_t>(bytes);
    case 11:
      return as.operator()<int64_t>(bytes);
    case 12:
      return as.operator()<double>(bytes);
    default:
      return as.operator()<uint8_t>(bytes);
  }
}

// An f32 becomes the shortest decimal that gives it, as its config had it.
Json json_number(uint32_t kind, double value) {
  if (!std::isfinite(value) || std::abs(value) > 0x1p62) return fmt::to_string(value);
  if (kind == 6) return parse_number<double>(fmt::to_string(static_cast<float>(value))).value_or(value);
  return kind == 12 ? Json(value) : Json(static_cast<int64_t>(value));
}

}  // namespace

class GgufFile::Cursor {
 public:
  Cursor(std::string_view bytes, const std::string& where) : bytes_(bytes), where_(where) {}

  size_t offset() const { return offset_; }
  std::string_view since(size_t start) const { return bytes_.substr(start, offset_ - start); }

  std::string_view take(uint64_t size) {
    if (size > kMostGgufHeaderBytes - offset_)
      fail_input("{} is damaged: its header claims more than {} MB", where_, kMostGgufHeaderBytes >> 20);
    if (size > bytes_.size() - offset_)
      throw GgufHeaderCut(
          fmt::format("{} is cut short inside its header; download or copy it again", where_));
    offset_ += size;
    return since(offset_ - size);
  }
  template <class T>
  T number() {
    return stored_as<T>(&take(sizeof(T)).front());
  }
  std::string_view text() { return take(number<uint64_t>()); }
  uint64_t count(uint64_t most, std::string_view what) {
    const auto value = number<uint64_t>();
    if (value > most)
      fail_input("{} is damaged: it claims {} {}, and the most that are read are {}", where_, value, what,
                 most);
    return value;
  }
  std::string name() {
    const std::string_view own = text();
    if (own.size() > UINT16_MAX ||
        std::ranges::any_of(own, [](char letter) { return letter < ' ' || letter > '~'; }))
      fail_input("{} is damaged: a name at byte {} is not plain text", where_, offset_ - own.size());
    return std::string(own);
  }

 private:
  std::string_view bytes_;
  const std::string& where_;
  size_t offset_ = 0;
};

GgufFile::GgufFile(const HostTensor& file, std::string where, Need need) : where_(std::move(where)) {
  if (file.bytes.starts_with("version https://git-lfs"))
    fail_input("{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", where_);
  Cursor cursor(file.bytes, where_);
  if (cursor.take(4) != "GGUF")
    fail_input("{} is not a GGUF file: it does not start with those letters", where_);
  if (const auto version = cursor.number<uint32_t>(); version != 2 && version != 3) {
    fail_input("{} is {}; shoal reads versions 2 and 3, little-endian", where_,
               version >> 16 != 0 ? "big-endian, or damaged" : fmt::format("GGUF version {}", version));
  }
  const uint64_t tensors = cursor.count(kMostGgufEntries, "tensors");
  for (uint64_t left = cursor.count(kMostGgufEntries, "keys"); left > 0; --left) read_entry(cursor);
  read_tensors(cursor, tensors, file, need);
  header_ = {.bytes = cursor.since(0), .owner = file.owner};
}

void GgufFile::read_entry(Cursor& cursor) {
  const std::string key = cursor.name();
  Entry entry{cursor.number<uint32_t>()};
  if (entry.kind == kGgufList) {
    entry.kind = cursor.number<uint32_t>();
    entry.count = cursor.count(kMostGgufItems, "items in a list");
  }
  if (entry.kind >= kGgufValueBytes.size() || entry.kind == kGgufList)
    fail_input("{} is damaged: '{:.200}' has no type that is known", where_, key);
  const size_t start = cursor.offset();
  cursor.take(entry.count.value_or(1) * kGgufValueBytes[entry.kind]);
  for (uint64_t i = 0; entry.kind == kGgufText && i < entry.count.value_or(1); ++i) cursor.text();
  entry.bytes = cursor.since(start);
  if (!entries_.emplace(key, entry).second) fail_input("{}: the key '{:.200}' is there twice", where_, key);
}

void GgufFile::read_tensors(Cursor& cursor, uint64_t count, const HostTensor& file, Need need) {
  constexpr int64_t kMostElements = int64_t{1} << 48;
  std::multimap<uint64_t, NamedTensors::iterator> by_offset;
  for (; count > 0; --count) {
    const std::string name = cursor.name();
    const auto rank = cursor.number<uint32_t>();
    if (rank < 1 || rank > 4) fail_input("{} is damaged: {:.200} has {} dimensions", where_, name, rank);
    Shape shape(rank);
    int64_t elements = 1;
    for (size_t d = rank; d-- > 0; elements *= shape[d]) {
      shape[d] = cursor.number<int64_t>();
      if (shape[d] < 1 || shape[d] > kMostElements / elements)
        fail_input("{} is damaged: {:.200} has an impossible shape", where_, name);
    }
    const DType dtype = type_in_gguf(cursor.number<uint32_t>(), fmt::format("{}: {:.200}", where_, name));
    if (shape.back() % block_size(dtype) != 0)
      fail_input("{}: the rows of {:.200} are not whole blocks of {}", where_, name, name_of(dtype));
    const auto [tensor, is_new] = tensors_.emplace(name, HostTensor{dtype, shape, {}, file.owner});
    if (!is_new) fail_input("{}: the tensor {:.200} is there twice", where_, name);
    by_offset.emplace(cursor.number<uint64_t>(), tensor);
  }
  const int64_t alignment = integer("general.alignment", 32);
  if (alignment < 1 || alignment > 1 << 24 || !std::has_single_bit(static_cast<uint64_t>(alignment)))
    fail_input("{}: general.alignment is {}, which is not a small power of 2", where_, alignment);
  const uint64_t start = (cursor.offset() + alignment - 1) / alignment * alignment;
  uint64_t end = 0;
  for (const auto& [offset, entry] : by_offset) {
    auto& [name, tensor] = *entry;
    if (offset < end || offset > uint64_t{1} << 60 || offset % alignment != 0)
      fail_input("{} is damaged: {:.200} overlaps another tensor, or is out of place", where_, name);
    end = offset + byte_size_of(tensor.dtype, tensor.shape);
    if (start + end <= file.bytes.size()) tensor.bytes = file.bytes.substr(start + offset, end - offset);
  }
  if (need == Need::all && end > 0 && start + end > file.bytes.size())
    fail_input("{} is cut short: {} bytes are missing; download or copy it again", where_,
               start + end - file.bytes.size());
}

int64_t GgufFile::integer(const std::string& key, int64_t fallback) const {
  const std::vector<double> values = numbers(key);
  if (values.empty()) return fallback;
  return std::abs(values[0]) < 0x1p62 ? static_cast<int64_t>(values[0]) : -1;
}

int64_t GgufFile::parts() const { return std::max<int64_t>(integer("split.count", 1), 1); }

void GgufFile::append(GgufFile part) {
  const size_t count = tensors_.size() + part.tensors_.size();
  tensors_.merge(part.tensors_);
  if (part.parts() != parts() || part.integer("split.no", 0) != parts_read_++ || tensors_.size() != count)
    fail_input("{} is not part {} of {}; are the files from one model?", part.where_, parts_read_, where_);
}

void GgufFile::check_whole() const {
  if (parts_read_ != parts() || integer("split.no", 0) != 0)
    fail_input("{} is one of {} parts; keep them together, under names that end like -00001-of-{:05}.gguf",
               where_, parts(), parts());
  if (const int64_t count = integer("split.tensors.count", std::ssize(tensors_));
      count != std::ssize(tensors_))
    fail_input("{} should have {} tensors with its other parts, and has {}; are the files from one model?",
               where_, count, tensors_.size());
}

std::vector<std::string_view> GgufFile::texts(const std::string& key) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return {};
  if (found->second.kind != kGgufText) fail_input("{}: {} should be text", where_, key);
  Cursor cursor(found->second.bytes, where_);
  std::vector<std::string_view> values(found->second.count.value_or(1));
  for (std::string_view& value : values) value = cursor.text();
  return values;
}

std::vector<double> GgufFile::numbers(const std::string& key) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return {};
  const auto& [kind, count, bytes] = found->second;
  if (kind == kGgufText) fail_input("{}: {} should be a number", where_, key);
  std::vector<double> values(count.value_or(1));
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = gguf_number(kind, bytes.data() + i * kGgufValueBytes[kind]);
  return values;
}

Json GgufFile::values_under(std::string_view prefix) const {
  constexpr uint64_t kMostListed = 4096;
  constexpr uint64_t kMostValues = 1 << 20;
  Json values = Json::object();
  uint64_t total = 0;
  for (const auto& [key, entry] : entries_) {
    if (!key.starts_with(prefix) || entry.count > kMostListed) continue;
    // Adding a key searches those before it.
    total += entry.count.value_or(1) + values.size();
    if (total > kMostValues) fail_input("{} is damaged: it has absurdly many settings", where_);
    Json items = Json::array();
    if (entry.kind == kGgufText) {
      for (const std::string_view text : texts(key)) items.push_back(text);
    } else {
      for (const double number : numbers(key))
        items.push_back(entry.kind == kGgufFlag && !entry.count ? Json(number != 0)
                                                                : json_number(entry.kind, number));
    }
    values[key.substr(prefix.size())] = entry.count ? items : items[0];
  }
  return values;
}

std::vector<std::string> gguf_part_names(const std::string& name) {
  constexpr size_t kEnding = std::string_view("-00001-of-00003.gguf").size();
  const std::string stem = name.substr(0, name.size() - std::min(name.size(), kEnding));
  const std::string_view ending = std::string_view(name).substr(stem.size());
  const int count = ending.size() == kEnding && ending.substr(6, 4) == "-of-"
                        ? parse_number<int>(ending.substr(10, 5)).value_or(0)
                        : 0;
  std::vector<std::string> names;
  for (int part = 1; part <= count; ++part)
    names.push_back(fmt::format("{}-{:05}-of-{:05}.gguf", stem, part, count));
  return std::ranges::count(names, name) > 0 ? names : std::vector{name};
}

GgufFile read_gguf(const Path& path, GgufFile::Need need) {
  GgufFile named(map_bytes(path), path.string(), need);
  if (named.parts() == 1) return named;
  std::optional<GgufFile> whole;
  for (const std::string& name : gguf_part_names(path.string())) {
    if (!path_exists(name))
      fail_input("{} is one of {} parts, and {} is missing", path.string(), named.parts(), name);
    GgufFile part(map_bytes(name), name, need);
    if (whole) {
      whole->append(std::move(part));
    } else {
      whole = std::move(part);
    }
  }
  whole.value_or(named).check_whole();
  return whole.value_or(named);
}

}  // namespace shoal
