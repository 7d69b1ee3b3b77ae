#include "shoal/text/bpe/decoder.h"

#include <charconv>

#include "shoal/text/bpe/pre_tokenizer.h"
#include "shoal/text/bpe/unicode.h"

namespace shoal::bpe {
namespace {

void decode_byte_level(std::string& token, bool added) {
  if (added) return;
  if (auto bytes = spelled_bytes(token)) token = std::move(*bytes);
}

void decode_byte_fallback(std::string& token, bool /*added*/) {
  if (token.size() != 6 || !token.starts_with("<0x") || token[5] != '>') return;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5])
    token.assign(1, static_cast<char>(byte));
}

auto decode_replacing(std::string from, std::string to) {
  return [from = std::move(from), to = std::move(to)](std::string& token, bool /*added*/) {
    for (size_t at = token.find(from); at != std::string::npos; at = token.find(from, at + to.size())) {
      token.replace(at, from.size(), to);
    }
  };
}

}  // namespace

Decoder::Decoder(const Setting& setting) {
  if (setting.is_null()) {  // the tokens are joined with spaces
    steps_.emplace_back([](std::string& token, bool /*added*/) { token.insert(0, 1, ' '); });
    first_prefix_ = " ";
  }
  for (const Setting& step : setting.steps("decoders")) add_step(step);
}

void Decoder::add_step(const Setting& setting) {
  const std::string type = setting["type"].text();
  if (type == "Fuse") {
    fused_ = true;
  } else if (type == "Strip") {
    const double start = setting["start"].number_or(0);
    if (!fused_ || !first_prefix_.empty() || start > 1 || setting["stop"].number_or(0) != 0) {
      setting.reject("is not supported: Strip may only take one leading character, after Fuse");
    }
    if (start == 1) first_prefix_ = setting["content"].text();
  } else if (fused_) {
    setting["type"].reject(type + " is not supported after Fuse or ByteLevel");
  } else if (type == "ByteLevel") {
    steps_.emplace_back(decode_byte_level);
    fused_ = true;
  } else if (type == "ByteFallback") {
    steps_.emplace_back(decode_byte_fallback);
  } else if (type == "Replace") {
    const std::string from = setting["pattern"]["String"].text_or("");
    const std::string to = setting["content"].text();
    if (to.size() > from.size() || from.empty())
      setting.reject("is not supported: Replace may only shorten a String");
    steps_.emplace_back(decode_replacing(from, to));
  } else if (type == "Metaspace") {
    const Metaspace metaspace(setting);
    steps_.emplace_back(decode_replacing(metaspace.replacement, " "));
    if (metaspace.prepend != Metaspace::Prepend::never) first_marker_ = metaspace.replacement;
  } else {
    setting["type"].reject_as_unsupported();
  }
}

std::string Decoder::bytes_of(std::string_view token, bool added) const {
  std::string bytes(token);
  for (const auto& step : steps_) step(bytes, added);
  return bytes;
}

void Decoder::trim_first(std::string_view token, std::string& bytes) const {
  if (!first_marker_.empty()) {
    std::string unmarked(token);
    decode_replacing(first_marker_, "")(unmarked, false);
    bytes = bytes_of(unmarked, false);
  }
  if (bytes.starts_with(first_prefix_)) bytes.erase(0, first_prefix_.size());
}

}  // namespace shoal::bpe
