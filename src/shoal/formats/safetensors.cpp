#include "shoal/formats/safetensors.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "shoal/base/error.h"
#include "shoal/base/json_fwd.h"
#include "shoal/base/watched_file.h"

namespace shoal {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are mapped as they are stored");

constexpr size_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the reference implementation's limit
constexpr size_t kDataAlignment = 64;

struct StoredType {
  std::string_view name;
  int64_t bits;
  std::optional<DType> dtype;
};

constexpr auto kStoredTypes = std::to_array<StoredType>({
    {"F32", 32, DType::f32},
    {"BF16", 16, DType::bf16},
    {"F16", 16, DType::f16},
    {"I32", 32, DType::i32},
    {"BOOL", 8},
    {"U8", 8},
    {"F8_E4M3", 8},
    {"F8_E5M2", 8},
    {"F8_E8M0", 8},
    {"I8", 8},
    {"I16", 16},
    {"U16", 16},
    {"U32", 32},
    {"I64", 64},
    {"U64", 64},
    {"F64", 64},
});

struct HeaderEntry {
  std::string_view name;
  std::string_view dtype;
  Shape shape;
  int64_t begin = 0;
  int64_t end = 0;
};

std::string_view header_of(std::string_view bytes, std::string_view where) {
  if (bytes.starts_with("version https://git-lfs")) {
    fail_input("{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", where);
  }
  if (bytes.size() < kLengthBytes) {
    fail_input("{} is cut short: it has only {} bytes; download or copy it again", where, bytes.size());
  }
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  if (length > kMaxHeaderBytes) fail_input("{} is not a safetensors file: its header length is wrong", where);
  if (length > bytes.size() - kLengthBytes) {
    fail_input("{} is cut short inside its header; download or copy it again", where);
  }
  return bytes.substr(kLengthBytes, length);
}

bool read_sizes(simdjson::simdjson_result<simdjson::dom::element> value, std::vector<int64_t>& sizes) {
  simdjson::dom::array items;
  if (value.get(items) != simdjson::SUCCESS) return false;
  for (const simdjson::dom::element item : items) {
    if (item.get(sizes.emplace_back()) != simdjson::SUCCESS || sizes.back() < 0) return false;
  }
  return true;
}

HeaderEntry read_header_entry(std::string_view name, simdjson::dom::element value, std::string_view where) {
  HeaderEntry entry{.name = name};
  std::vector<int64_t> offsets;
  if (value["dtype"].get(entry.dtype) != simdjson::SUCCESS || !read_sizes(value["shape"], entry.shape) ||
      !read_sizes(value["data_offsets"], offsets) || offsets.size() != 2 || offsets[0] > offsets[1]) {
    fail_input("{}: tensor '{:.200}' lacks a valid dtype, shape or data_offsets", where, name);
  }
  entry.begin = offsets[0];
  entry.end = offsets[1];
  return entry;
}

void read_metadata(simdjson::dom::element value, std::string_view where, StoredTensors& stored) {
  if (value.is_null()) return;
  if (!value.is_object()) fail_input("{}: __metadata__ is not an object", where);
  for (const auto [key, text] : simdjson::dom::object(value)) {
    if (!text.is_string()) fail_input("{}: __metadata__ key '{:.200}' is not a string", where, key);
    stored.metadata.emplace(key, std::string_view(text));
  }
}

void check_byte_count(const HeaderEntry& entry, int64_t element_bits, std::string_view where) {
  // Zeros are left out of the product, so that no part of the shape can overflow later either.
  int64_t bits = element_bits;
  for (const int64_t size : entry.shape) {
    if (size != 0 && __builtin_mul_overflow(bits, size, &bits)) {
      fail_input("{}: the shape of tensor '{:.200}' is impossibly large", where, entry.name);
    }
  }
  const int64_t bytes = element_count(entry.shape) * element_bits / 8;
  if (bytes != entry.end - entry.begin) {
    fail_input("{}: tensor '{:.200}' has {} bytes, but {} {:.200} takes {}", where, entry.name,
               entry.end - entry.begin, entry.dtype, to_string(entry.shape), bytes);
  }
}

void check_coverage(std::vector<HeaderEntry>& entries, size_t data_size, std::string_view where) {
  std::ranges::sort(entries, {}, [](const HeaderEntry& entry) { return std::pair(entry.begin, entry.end); });
  int64_t covered = 0;
  for (const HeaderEntry& entry : entries) {
    if (entry.begin != covered) {
      fail_input("{}: tensor '{:.200}' {}", where, entry.name,
                 entry.begin < covered ? "overlaps another" : "follows bytes that belong to no tensor");
    }
    covered = entry.end;
  }
  if (covered > data_size) {
    fail_input("{} is cut short: {} bytes are missing; download or copy it again", where,
               covered - data_size);
  }
  if (covered < data_size) fail_input("{}: {} bytes follow the last tensor", where, data_size - covered);
}

void add_entry(const HeaderEntry& entry, std::string_view data, std::string_view where,
               StoredTensors& stored) {
  const std::string name(entry.name);
  if (stored.tensors.contains(name) || stored.unsupported.contains(name)) {
    fail_input("{}: tensor '{:.200}' is listed twice", where, name);
  }
  const auto* type = std::ranges::find(kStoredTypes, entry.dtype, &StoredType::name);
  if (type != kStoredTypes.end()) check_byte_count(entry, type->bits, where);
  if (type != kStoredTypes.end() && type->dtype) {
    stored.tensors[name] = {*type->dtype, entry.shape, data.substr(entry.begin, entry.end - entry.begin)};
  } else {
    stored.unsupported[name] = entry.dtype;
    if (type != kStoredTypes.end() && type->bits == 8)
      stored.octets[name] = {DType::u8, entry.shape, data.substr(entry.begin, entry.end - entry.begin)};
  }
}

// With the length in front, and padded with spaces so that the data after it is aligned.
std::string header_for(const std::vector<TensorSpec>& specs, const TensorMetadata& metadata) {
  std::string header = std::string(kLengthBytes, '\0') + R"({"__metadata__":{"format":"pt")";
  for (const auto& [key, value] : metadata)
    header += fmt::format(",{}:{}", quote_json(key), quote_json(value));
  header += '}';
  uint64_t offset = 0;
  for (const TensorSpec& spec : specs) {
    header +=
        fmt::format(R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", quote_json(spec.name),
                    std::ranges::find(kStoredTypes, spec.dtype, &StoredType::dtype)->name,
                    fmt::join(spec.shape, ","), offset, offset + spec.byte_size());
    offset += spec.byte_size();
  }
  header += '}';
  header.resize((header.size() + kDataAlignment - 1) / kDataAlignment * kDataAlignment, ' ');
  const uint64_t length = header.size() - kLengthBytes;
  std::memcpy(header.data(), &length, kLengthBytes);
  return header;
}

}  // namespace

void StoredTensors::set_owner(const std::shared_ptr<const void>& owner) {
  for (NamedTensors* list : {&tensors, &octets}) {
    for (auto& [name, tensor] : *list) tensor.owner = owner;
  }
}

StoredTensors parse_safetensors(std::string_view bytes, std::string_view where) {
  const std::string_view header = header_of(bytes, where);
  simdjson::dom::parser parser;
  simdjson::dom::object fields;
  if (parser.parse(header.data(), header.size()).get(fields) != simdjson::SUCCESS) {
    fail_input("{} is damaged, or not a safetensors file: its header is not a JSON object", where);
  }

  StoredTensors stored;
  std::vector<HeaderEntry> entries;
  for (const auto [name, value] : fields) {
    if (name == "__metadata__") {
      read_metadata(value, where, stored);
    } else {
      entries.push_back(read_header_entry(name, value, where));
    }
  }
  const std::string_view data = bytes.substr(kLengthBytes + header.size());
  check_coverage(entries, data.size(), where);
  for (const HeaderEntry& entry : entries) add_entry(entry, data, where, stored);
  return stored;
}

HostTensor map_bytes(const Path& path) {
  const std::shared_ptr<const WatchedFile> file = WatchedFile::open(path);
  return {.bytes = file->bytes(), .owner = file};
}

StoredTensors read_safetensors(const Path& path) {
  const HostTensor file = map_bytes(path);
  StoredTensors stored = parse_safetensors(file.bytes, path.string());
  stored.set_owner(file.owner);
  return stored;
}

void release_pages(const HostTensor& tensor) {
  for (const HostTensor& part : stored_parts(tensor)) {
    if (const WatchedFile* file = WatchedFile::behind(part.owner)) file->release(part.bytes);
  }
}

HostTensor read_mapped_region(std::span<const TensorPiece> pieces, const Region& region) {
  HostTensor values = read_region(pieces, region);
  for (const TensorPiece& piece : pieces) {
    if (piece.values.owner != values.owner) release_pages(piece.values);
  }
  return values;
}

std::optional<FilePlace> place_in_file(const HostTensor& tensor) {
  const WatchedFile* file = WatchedFile::behind(tensor.owner);
  if (file == nullptr) return std::nullopt;
  return FilePlace{file->name(), static_cast<uint64_t>(tensor.bytes.data() - file->bytes().data())};
}

std::vector<TensorSpec> specs_of(const NamedTensors& tensors) {
  std::vector<TensorSpec> specs;
  specs.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) specs.push_back({name, tensor.dtype, tensor.shape});
  return specs;
}

void write_safetensors(FileSystem& files, const Path& path, std::vector<TensorSpec> specs,
                       const TensorSource& source, const TensorMetadata& metadata) {
  std::ranges::sort(specs, {}, &TensorSpec::name);
  if (const auto twice = std::ranges::adjacent_find(specs, {}, &TensorSpec::name); twice != specs.end()) {
    fail("cannot write {}: two tensors are named '{}'", path.string(), twice->name);
  }
  // The format allows no gaps, so the wider elements go first to keep every tensor aligned.
  std::ranges::stable_partition(specs, [](const TensorSpec& spec) { return size_of(spec.dtype) == 4; });

  const auto file = files.create(path);
  file->append(header_for(specs, metadata));
  for (const TensorSpec& spec : specs) {
    HostTensor tensor = computed(source(spec));
    if (tensor.shape != spec.shape || tensor.bytes.size() != byte_size_of(tensor.dtype, spec.shape)) {
      fail("cannot write {}: tensor '{}' should be {}, but is {} in {} bytes", path.string(), spec.name,
           to_string(spec.shape), to_string(tensor.shape), tensor.bytes.size());
    }
    if (tensor.dtype != spec.dtype) tensor = tensor.copied_as(spec.dtype);
    file->append(tensor.bytes);
  }
  file->sync();
  file->close();
}

}  // namespace shoal
