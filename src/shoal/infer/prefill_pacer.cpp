#include "shoal/infer/prefill_pacer.h"

#include <algorithm>
#include <cmath>

namespace shoal {
namespace {

// A step with a chunk takes this many usual ones. The streams then have a sixth of the time.
constexpr double kStall = 6;
// Nobody sees a pause shorter than this.
constexpr double kUnseenSeconds = 0.015;
constexpr int64_t kLeastChunk = 8;
// Products take rows this many at a time, and those left over cost more.
constexpr int64_t kRowsTogether = 4;
// Attention doubles a token's cost no sooner than here, even in the smallest models.
constexpr double kDoublingPosition = 1024;

bool is_alike(int64_t streams, int64_t others) { return 2 * streams > others && 2 * others > streams; }

}  // namespace

// Noise only ever adds time, so a faster step is believed sooner than a slower one.
void PrefillPacer::record_decoding(int64_t streams, double seconds) {
  const double weight = !is_alike(streams, streams_) ? 1 : seconds < usual_seconds_ ? 0.5 : 0.05;
  usual_seconds_ += weight * (seconds - usual_seconds_);
  streams_ = streams;
}

void PrefillPacer::record_prefill(int64_t tokens, int64_t position, double seconds) {
  if (tokens < kLeastChunk) return;
  token_seconds_ = std::max(seconds - usual_seconds_, seconds / 4) / static_cast<double>(tokens);
  position_ = position;
}

int64_t PrefillPacer::chunk(int64_t streams, int64_t position) const {
  if (streams == 0) return INT32_MAX;
  if (!is_alike(streams, streams_)) return 0;
  if (token_seconds_ == 0) return kLeastChunk;
  const double dearer = std::max(1.0, (kDoublingPosition + static_cast<double>(position)) /
                                          (kDoublingPosition + static_cast<double>(position_)));
  const double room = std::max((kStall - 1) * usual_seconds_, kUnseenSeconds);
  const int64_t tokens = std::llround(std::min<double>(room / (token_seconds_ * dearer), INT32_MAX));
  return std::max(tokens - (tokens + streams) % kRowsTogether, kLeastChunk);
}

double PrefillPacer::mask_seconds() const { return std::max(usual_seconds_, kUnseenSeconds); }

}  // namespace shoal
