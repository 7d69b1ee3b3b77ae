// The JSON forms of what a run saves about its data: the scan and the position.
#include <charconv>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/data/pipeline/shuffler.h"

namespace shoal {
namespace {

constexpr int kSavedStateVersion = 1;

// Checksums are saved as text, since many JSON readers round numbers above 2^53.
struct Hex {
  uint64_t* value;
};

// One list of fields serves both directions. Each calls field(name, reference) for every member.
void each_field(DataScan& scan, const auto& field) {
  field("fingerprint", Hex{&scan.fingerprint});
  field("counted", scan.counted);
  field("examples", scan.counts.examples);
  field("tokens", scan.counts.tokens);
  field("targets", scan.counts.targets);
  field("truncated", scan.counts.truncated);
  field("dropped", scan.counts.dropped);
  field("bad_rows", scan.counts.bad_rows);
  field("longest", scan.counts.longest);
}

// The scans of reading 1 lack these.
void each_later_field(DataScan& scan, const auto& field) {
  field("reading", scan.reading);
  field("digest", Hex{&scan.digest});
  field("labelled_bad", scan.counts.labelled_bad);
  field("seq_len", scan.seq_len);
  field("has_windows", scan.has_windows);
}

void each_field(SourcePosition& position, const auto& field) {
  field("epoch", position.epoch);
  field("block", position.block);
  field("file", position.start.record.address.file);
  field("offset", position.start.record.address.offset);
  field("line", position.start.record.address.line);
  field("row", position.start.record.row);
  field("token", position.start.token);
  field("lead", position.start.lead);
  field("taken", position.taken);
  field("digest", Hex{&position.digest});
  field("drawn", position.drawn);
}

void each_field(Bookmark& bookmark, const auto& field) {
  field("offset", bookmark.offset);
  field("digest", Hex{&bookmark.digest});
  field("state", bookmark.state);
}

struct FieldWriter {
  Json* object;

  void operator()(const char* name, const auto& value) const { (*object)[name] = value; }
  void operator()(const char* name, Hex hex) const { (*object)[name] = fmt::format("{:016x}", *hex.value); }
};

struct FieldReader {
  const Json* object;

  void operator()(const char* name, auto& value) const { object->at(name).get_to(value); }
  void operator()(const char* name, Hex hex) const {
    const auto text = object->at(name).get<std::string>();
    if (std::from_chars(text.data(), text.data() + text.size(), *hex.value, 16).ec != std::errc()) {
      fail_input("the saved data state is damaged: `{}` is not a checksum", name);
    }
  }
};

template <class Read>
auto read_saved_state(std::string_view text, std::string_view what, const Read& read) {
  const Json saved = parse_json(text, what);
  try {
    if (saved.at("version") != kSavedStateVersion) fail_input("{} is from another version of shoal", what);
    return read(saved);
  } catch (const Json::exception&) {
    fail_input("{} is damaged: a field is missing or has the wrong type", what);
  }
}

}  // namespace

std::string DataScan::to_json() const {
  Json saved = {{"version", kSavedStateVersion}};
  DataScan copy = *this;
  each_field(copy, FieldWriter{&saved});
  each_later_field(copy, FieldWriter{&saved});
  return dump_json(saved);
}

DataScan DataScan::from_json(std::string_view text) {
  return read_saved_state(text, "the saved scan of the data", [](const Json& saved) {
    DataScan scan{.reading = 1};
    each_field(scan, FieldReader{&saved});
    if (saved.contains("reading")) each_later_field(scan, FieldReader{&saved});
    return scan;
  });
}

std::string positions_to_json(const std::vector<SourcePosition>& positions) {
  Json sources = Json::array();
  for (SourcePosition position : positions) {
    each_field(position, FieldWriter{&sources.emplace_back()});
    for (const RowToken& token : position.start.unfinished)
      sources.back()["unfinished"].push_back({token.id, token.label, token.opens_segment});
    if (!position.start.record.bookmark) continue;
    Bookmark bookmark = *position.start.record.bookmark;
    each_field(bookmark, FieldWriter{&sources.back()["bookmark"]});
  }
  return dump_json({{"version", kSavedStateVersion}, {"sources", sources}});
}

std::vector<SourcePosition> positions_from_json(std::string_view text) {
  return read_saved_state(text, "the saved position in the data", [](const Json& saved) {
    std::vector<SourcePosition> positions;
    for (const Json& source : saved.at("sources")) {
      each_field(positions.emplace_back(), FieldReader{&source});
      for (const Json& token : source.value("unfinished", Json::array())) {
        positions.back().start.unfinished.push_back(
            {token.at(0).get<int32_t>(), token.at(1).get<int32_t>(), token.at(2).get<bool>()});
      }
      if (!source.contains("bookmark")) continue;
      const auto bookmark = std::make_shared<Bookmark>();
      each_field(*bookmark, FieldReader{&source.at("bookmark")});
      positions.back().start.record.bookmark = bookmark;
    }
    return positions;
  });
}

}  // namespace shoal
