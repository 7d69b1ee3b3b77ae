#include <fmt/format.h>

#include "shoal/api/inspect_data.h"
#include "shoal/cli/commands.h"

namespace shoal {

int tokenize_command(const Arguments& arguments, Console& console) {
  const Tokenizer tokenizer = load_tokenizer(load_recipe(arguments.recipe), console);
  console.end_progress();
  if (input_is_terminal()) console.info("Type the text, then press Ctrl-D.");
  const std::vector<TokenId> ids = tokenizer.encode(read_input(), /*add_special_tokens=*/false);
  Stream::output().write(arguments.json ? fmt::format("{{\"ids\":[{}]}}\n", fmt::join(ids, ","))
                                        : fmt::format("{}\n", fmt::join(ids, " ")));
  return 0;
}

}  // namespace shoal
