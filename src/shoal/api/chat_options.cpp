#include "shoal/api/data_options.h"

namespace shoal {

ChatOptions chat_options(const Recipe& recipe) {
  ChatOptions options = {.template_args = {recipe.template_arg.begin(), recipe.template_arg.end()},
                         .system = recipe.system};
  if (!recipe.chat_template.empty()) options.template_text = read_file(recipe.chat_template);
  return options;
}

}  // namespace shoal
