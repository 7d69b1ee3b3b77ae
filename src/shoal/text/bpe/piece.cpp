#include "shoal/text/bpe/piece.h"

namespace shoal::bpe {

void EditedPiece::start(const Piece& source) {
  source_ = source;
  done_ = 0;
  edited_ = false;
  bytes_.clear();
  origins_.clear();
}

void EditedPiece::keep_until(size_t end) {
  bytes_ += source_.bytes.substr(done_, end - done_);
  if (source_.origins != nullptr)
    origins_.insert(origins_.end(), source_.origins + done_, source_.origins + end);
}

void EditedPiece::replace(size_t begin, size_t end, std::string_view bytes) {
  keep_until(begin);
  bytes_ += bytes;
  if (source_.origins != nullptr) origins_.resize(bytes_.size(), source_.origins[begin]);
  if (bytes_.empty() && end > 0) source_.first = false;
  done_ = end;
  edited_ = true;
}

Piece EditedPiece::finish() {
  if (!edited_) return source_;
  keep_until(source_.bytes.size());
  if (source_.origins == nullptr) return {bytes_, nullptr, source_.first};
  origins_.push_back(source_.origins[source_.bytes.size()]);
  return {bytes_, origins_.data(), source_.first};
}

}  // namespace shoal::bpe
