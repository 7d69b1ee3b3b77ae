// Text on its way through the tokenizer, which remembers where in the input it came from.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shoal::bpe {

struct Piece {
  std::string_view bytes;
  // The input position of each byte and of the end. Null when nobody asked for offsets.
  const size_t* origins = nullptr;
  // Whether the piece begins the input.
  bool first = false;

  Piece slice(size_t begin, size_t end) const {
    return {bytes.substr(begin, end - begin), origins != nullptr ? origins + begin : nullptr,
            first && begin == 0};
  }
};

// An edited copy of a piece.
class EditedPiece {
 public:
  // Starts over. The source must stay alive until finish().
  void start(const Piece& source) {
    source_ = source;
    done_ = 0;
    edited_ = false;
    bytes_.clear();
    origins_.clear();
  }

  // Puts `bytes` in place of the source's [begin, end). Edits come in order and do not overlap.
  void replace(size_t begin, size_t end, std::string_view bytes) {
    keep_until(begin);
    bytes_ += bytes;
    if (source_.origins != nullptr) origins_.resize(bytes_.size(), source_.origins[begin]);
    if (bytes_.empty() && end > 0) source_.first = false;
    done_ = end;
    edited_ = true;
  }

  // The result, which is the source itself if nothing was replaced. It lasts until the next start().
  Piece finish() {
    if (!edited_) return source_;
    keep_until(source_.bytes.size());
    if (source_.origins == nullptr) return {bytes_, nullptr, source_.first};
    origins_.push_back(source_.origins[source_.bytes.size()]);
    return {bytes_, origins_.data(), source_.first};
  }

 private:
  void keep_until(size_t end) {
    bytes_ += source_.bytes.substr(done_, end - done_);
    if (source_.origins != nullptr)
      origins_.insert(origins_.end(), source_.origins + done_, source_.origins + end);
  }

  Piece source_;
  size_t done_ = 0;
  bool edited_ = false;
  std::string bytes_;
  std::vector<size_t> origins_;
};

}  // namespace shoal::bpe
