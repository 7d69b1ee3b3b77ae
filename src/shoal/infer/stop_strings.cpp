#include "shoal/infer/stop_strings.h"

#include <algorithm>

namespace shoal {

std::string StopStrings::push(std::string_view piece) {
  if (!found_.empty()) return {};
  std::string text = finish().append(piece);
  size_t cut = std::string::npos;
  for (const std::string& stop : stops_) {
    if (const size_t place = text.find(stop); place < cut) {
      cut = place;
      found_ = stop;
    }
  }
  if (found_.empty()) {
    const auto may_start_here = [&](const std::string& stop) {
      return stop.starts_with(std::string_view(text).substr(cut));
    };
    cut = 0;
    while (cut < text.size() && std::ranges::none_of(stops_, may_start_here)) ++cut;
    held_ = text.substr(cut);
  }
  text.resize(cut);
  return text;
}

}  // namespace shoal
