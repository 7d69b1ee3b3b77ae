#include "shoal/data/options.h"

#include <cmath>

#include "shoal/base/error.h"
#include "shoal/base/wording.h"

namespace shoal {

Packing parse_packing(std::string_view text) {
  if (text.empty() || text == "auto") return Packing::automatic;
  if (text == "off") return Packing::off;
  if (text == "masked") return Packing::masked;
  if (text == "unmasked") return Packing::unmasked;
  fail_input("--pack takes off, masked or unmasked, not '{}'{}", text,
             did_you_mean(text, {"off", "masked", "unmasked"}));
}

void check_data_options(const DataOptions& options) {
  if (options.sources.empty()) fail_input("no data was given; name it with --data");
  for (const DataSource& source : options.sources) {
    const double weight = source.weight.value_or(1);
    if (!std::isfinite(weight) || weight <= 0) {
      fail_input("the weight of {} must be above 0, not {}", source.path, weight);
    }
  }
  if (options.seq_len < 1) fail_input("--seq-len must be at least 1, not {}", options.seq_len);
  if (options.shuffle_buffer.value_or(1) < 1) {
    fail_input("--shuffle-buffer must be at least 1, not {}", *options.shuffle_buffer);
  }
  if (options.stride < 0 || options.stride > options.window()) {
    fail_input("--stride {} is not from 1 to the sequence length, {}", options.stride, options.window());
  }
  const double padding = options.max_padding_fraction;
  if (std::isnan(padding) || padding < 0 || padding > 1) {
    fail_input("--max-padding-fraction must be from 0 to 1, not {}", padding);
  }
  const double held_out = options.valid_fraction;
  if (std::isnan(held_out) || held_out < 0 || held_out >= 1) {
    fail_input("--valid-fraction must be at least 0 and below 1, not {}", held_out);
  }
}

}  // namespace shoal
