#include "shoal/data/rows/ids_row.h"

#include <limits>

#include "shoal/base/json.h"
#include "shoal/data/example.h"

namespace shoal {
namespace {

std::vector<int32_t> read_id_list(Cells& cells, std::string_view name) {
  const Json& list = cells.use(name);
  if (!list.is_array()) fail_input("`{}` must be a list of whole numbers, not {}", name, list.type_name());
  std::vector<int32_t> ids;
  ids.reserve(list.size());
  for (const Json& item : list) {
    if (!item.is_number_integer()) fail_input("item {} of `{}` is not a whole number", ids.size() + 1, name);
    const auto id = item.get<double>();
    if (id > std::numeric_limits<int32_t>::max() || (id < 0 && (name != "labels" || id != kNoTarget))) {
      fail_input("`{}` holds {}, which is not a token id{}", name, item.dump(),
                 name == "labels" ? " or -100" : "");
    }
    ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

// Empty if the row has none.
std::vector<bool> read_mask(Cells& cells, std::string_view name, size_t size) {
  if (!cells.is_filled(name)) return {};
  const Json& list = cells.use(name);
  if (!list.is_array() || list.size() != size)
    fail_input("`{}` must be a list with a 0 or 1 for each of the {} `input_ids`", name, size);
  std::vector<bool> mask;
  mask.reserve(size);
  for (const Json& item : list) {
    const std::optional<bool> is_set = truth_of(item);
    if (!is_set)
      fail_input("item {} of `{}` must be 0 or 1, not {:.40}", mask.size() + 1, name, dump_json(item));
    mask.push_back(*is_set);
  }
  return mask;
}

}  // namespace

IdsRow read_ids_row(Cells& cells) {
  IdsRow given;
  given.ids = read_id_list(cells, "input_ids");
  given.labels = cells["labels"].is_null() ? given.ids : read_id_list(cells, "labels");
  const size_t size = given.ids.size();
  if (given.labels.size() != size) {
    fail_input("{} `labels` for {} `input_ids`; give one for each id, unshifted, with -100 for none",
               given.labels.size(), size);
  }
  for (const std::string_view name : {"assistant_masks", "assistant_mask", "completion_mask", "loss_mask"}) {
    const std::vector<bool> mask = read_mask(cells, name, size);
    for (size_t i = 0; i < mask.size(); ++i) {
      if (!mask[i]) given.labels[i] = kNoTarget;
    }
  }
  const std::vector<bool> is_real = read_mask(cells, "attention_mask", size);
  if (is_real.empty()) return given;
  IdsRow row;
  for (size_t i = 0; i < size; ++i) {
    if (!is_real[i]) continue;
    row.ids.push_back(given.ids[i]);
    row.labels.push_back(given.labels[i]);
  }
  return row;
}

}  // namespace shoal
