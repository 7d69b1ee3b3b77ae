// Numbers, texts and lists in a message. All ranks are little-endian and run one version.
#pragma once

#include <type_traits>
#include <vector>

#include "shoal/comm/links.h"

namespace shoal {

template <class T>
concept PlainBytes = std::is_arithmetic_v<T> || std::is_enum_v<T>;

class WireWriter {
 public:
  template <PlainBytes T>
  WireWriter& put(T value) {
    message_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }
  WireWriter& put(std::string_view bytes) {
    put(bytes.size()).message_.append(bytes);
    return *this;
  }
  template <PlainBytes T>
  WireWriter& put(const std::vector<T>& values) {
    return put({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
  }

  Message take() { return std::move(message_); }

 private:
  Message message_;
};

// Throws Error if the message ends early. It must outlive the reader.
class WireReader {
 public:
  explicit WireReader(std::string_view message) : rest_(message) {}

  template <PlainBytes T>
  T get() {
    T value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  std::string_view bytes() { return take(get<size_t>()); }
  template <PlainBytes T>
  std::vector<T> list() {
    const std::string_view stored = bytes();
    std::vector<T> values(stored.size() / sizeof(T));
    stored.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
  }

 private:
  std::string_view take(size_t count) {
    if (count > rest_.size()) fail("a message from another rank is cut short");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace shoal
