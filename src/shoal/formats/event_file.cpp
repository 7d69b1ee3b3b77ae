#include "shoal/formats/event_file.h"

#include <string_view>

#include "shoal/base/protobuf.h"

namespace shoal {
namespace {

// Field numbers from TensorBoard's event.proto and summary.proto.
constexpr int kEventWallTime = 1;
constexpr int kEventStep = 2;
constexpr int kEventFileVersion = 3;
constexpr int kEventSummary = 5;
constexpr int kEventSessionLog = 7;
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
constexpr int kValueSimpleValue = 2;
constexpr int kSessionLogStatus = 1;
constexpr int kStatusStart = 1;

using protobuf::bytes_field, protobuf::double_field, protobuf::float_field, protobuf::integer_field,
    protobuf::little_endian;

// CRC-32C, masked as TFRecord files do. Records are tiny, so a bit at a time is fast enough.
std::string masked_crc(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78U);
  }
  return little_endian<uint32_t>(std::rotr(~crc, 15) + 0xa282ead8U);
}

std::string event_record(double wall_time, const std::string& fields) {
  const std::string event = double_field(kEventWallTime, wall_time) + fields;
  const std::string length = little_endian<uint64_t>(event.size());
  return length + masked_crc(length) + event + masked_crc(event);
}

}  // namespace

std::string event_file_header(double wall_time) {
  // A session that starts at step 0 supersedes every step before it.
  return event_record(wall_time, bytes_field(kEventFileVersion, "brain.Event:2")) +
         event_record(wall_time,
                      bytes_field(kEventSessionLog, integer_field(kSessionLogStatus, kStatusStart)));
}

std::string scalar_event(double wall_time, int64_t step, const std::vector<TaggedScalar>& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary +=
        bytes_field(kSummaryValue, bytes_field(kValueTag, tag) + float_field(kValueSimpleValue, value));
  }
  return event_record(wall_time, integer_field(kEventStep, step) + bytes_field(kEventSummary, summary));
}

}  // namespace shoal
