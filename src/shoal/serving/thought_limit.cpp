#include "shoal/serving/thought_limit.h"

#include <algorithm>
#include <bit>

namespace shoal::serving {
namespace {

class ThoughtLimit final : public TokenConstraint {
 public:
  ThoughtLimit(Tokenizer tokenizer, const ReplyOptions& reply, int64_t tokens,
               std::shared_ptr<TokenConstraint> inner)
      : tokenizer_(std::move(tokenizer)),
        parser_({.format = {.thought = reply.format.thought}, .reasoning = reply.reasoning}),
        closer_(tokenizer_.encode(reply.format.thought->close, false)),
        left_(tokens),
        inner_(std::move(inner)) {}

  void allow(std::span<uint32_t> mask) override {
    if (inner_) {
      inner_->allow(mask);
    } else {
      std::ranges::fill(mask, ~0U);
    }
    if (left_ > 0 || !parser_.is_reasoning() || missing_bytes_ > 0) return;
    const TokenId token = closer_[closed_];
    const uint32_t bit = mask[token / 32] & (1U << (token % 32));
    if (bit == 0) return;
    std::ranges::fill(mask, 0);
    mask[token / 32] = bit;
  }

  bool allow_after(std::span<const int32_t> guessed, std::span<uint32_t> mask) override {
    const bool is_answering = has_answered_ && !parser_.is_reasoning();
    if (!is_answering && left_ <= std::ssize(guessed)) return false;
    if (inner_) return inner_->allow_after(guessed, mask);
    std::ranges::fill(mask, ~0U);
    return true;
  }

  void accept(int32_t token) override {
    if (inner_) inner_->accept(token);
    if (parser_.is_reasoning() && left_-- <= 0)
      closed_ = token == closer_[closed_] ? (closed_ + 1) % closer_.size() : 0;
    for (const char byte : tokenizer_.token_bytes(token)) {
      const int ones = std::countl_one(static_cast<uint8_t>(byte));
      missing_bytes_ = ones == 1 ? missing_bytes_ - 1 : ones - 1;
    }
    if (!parser_.push(tokenizer_.token_bytes(token)).content.empty()) has_answered_ = true;
  }

 private:
  Tokenizer tokenizer_;
  ReplyParser parser_;
  std::vector<TokenId> closer_;
  size_t closed_ = 0;  // how much of it has come
  int64_t left_;
  int missing_bytes_ = 0;  // of the last character, in UTF-8
  bool has_answered_ = false;
  std::shared_ptr<TokenConstraint> inner_;
};

}  // namespace

std::shared_ptr<TokenConstraint> limit_thought(const Tokenizer& tokenizer, const ReplyOptions& reply,
                                               int64_t tokens, std::shared_ptr<TokenConstraint> inner) {
  return std::make_shared<ThoughtLimit>(tokenizer, reply, tokens, std::move(inner));
}

}  // namespace shoal::serving
