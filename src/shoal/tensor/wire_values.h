// Values in messages between ranks. carry() writes or reads, so that one list of fields serves both ends.
#pragma once

#include <boost/pfr/core.hpp>
#include <map>
#include <optional>

#include "shoal/base/files.h"
#include "shoal/comm/wire.h"
#include "shoal/tensor/host_tensor.h"

namespace shoal {

template <class T>
concept ListOfPlainBytes =
    std::same_as<T, std::vector<typename T::value_type>> && PlainBytes<typename T::value_type>;

template <class T>
void carry_value(WireWriter& wire, const T& value) {
  if constexpr (PlainBytes<T> || ListOfPlainBytes<T> || std::same_as<T, std::string>) {
    wire.put(value);
  } else if constexpr (std::same_as<T, Path>) {
    wire.put(value.string());
  } else if constexpr (std::same_as<T, HostTensor>) {
    wire.put(value.dtype).put(value.shape).put(value.bytes);
  } else if constexpr (requires { value.has_value(); }) {
    wire.put(value.has_value());
    if (value) carry_value(wire, *value);
  } else if constexpr (std::ranges::range<T>) {
    wire.put(value.size());
    for (const auto& item : value) carry_value(wire, item);
  } else if constexpr (std::is_aggregate_v<T>) {
    boost::pfr::for_each_field(value, [&](const auto& field) { carry_value(wire, field); });
  } else {
    carry_value(wire, value.first);
    carry_value(wire, value.second);
  }
}

template <class T>
void carry_value(WireReader& wire, T& value) {
  if constexpr (PlainBytes<T>) {
    value = wire.get<T>();
  } else if constexpr (ListOfPlainBytes<T>) {
    value = wire.list<typename T::value_type>();
  } else if constexpr (std::same_as<T, std::string> || std::same_as<T, Path>) {
    value = wire.bytes();
  } else if constexpr (std::same_as<T, HostTensor>) {
    value = {wire.get<DType>(), wire.list<int64_t>(), wire.bytes()};
    if (value.bytes.size() != byte_size_of(value.dtype, value.shape))
      fail("a tensor from another rank is damaged");
    value = value.copied_as(value.dtype);
  } else if constexpr (requires { value.has_value(); }) {
    value.reset();
    if (wire.get<bool>()) carry_value(wire, value.emplace());
  } else if constexpr (requires { typename T::mapped_type; }) {
    for (auto count = wire.get<size_t>(); count > 0; --count)
      carry_value(wire, value[std::string(wire.bytes())]);
  } else if constexpr (std::ranges::range<T>) {
    value.clear();
    for (auto count = wire.get<size_t>(); count > 0; --count) carry_value(wire, value.emplace_back());
  } else if constexpr (std::is_aggregate_v<T>) {
    boost::pfr::for_each_field(value, [&](auto& field) { carry_value(wire, field); });
  } else {
    carry_value(wire, value.first);
    carry_value(wire, value.second);
  }
}

template <class Wire, class... Values>
void carry(Wire& wire, Values&&... values) {
  (carry_value(wire, std::forward<Values>(values)), ...);
}

template <class... Values>
Message pack(const Values&... values) {
  WireWriter wire;
  carry(wire, values...);
  return wire.take();
}

template <class T>
T next_value(WireReader& wire) {
  T value{};
  carry_value(wire, value);
  return value;
}

template <class T>
T unpack(std::string_view message) {
  WireReader wire(message);
  return next_value<T>(wire);
}

}  // namespace shoal
