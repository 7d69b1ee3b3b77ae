#include <array>
#include <charconv>
#include <deque>
#include <future>
#include <utility>

#include "shoal/cli/commands.h"
#include "shoal/jobs/inspect_data.h"
#include "shoal/loading/model_description.h"

namespace shoal {
namespace {

// Encodes the parts of a text on several threads, and prints their ids in order as one list.
class IdPrinter {
 public:
  IdPrinter(const Tokenizer& tokenizer, int threads, bool json)
      : tokenizer_(tokenizer), threads_(threads), json_(json) {}

  void add(std::string part) {
    if (std::ssize(running_) == threads_) print_oldest();
    running_.push_back(
        std::async(std::launch::async, [this, text = std::move(part)] { return listed(text); }));
  }

  void finish() {
    while (!running_.empty()) print_oldest();
    if (!has_started_) out_.write(opening());
    out_.write(json_ ? "]}\n" : "\n");
  }

 private:
  std::string_view opening() const { return json_ ? "{\"ids\":[" : ""; }

  // Each id follows a separator.
  std::string listed(std::string_view text) const {
    std::string list;
    std::array<char, 12> item = {json_ ? ',' : ' '};
    for (const TokenId id : tokenizer_.encode(text, /*add_special_tokens=*/false)) {
      const char* end = std::to_chars(&item[1], item.data() + item.size(), id).ptr;
      list.append(item.data(), end - item.data());
    }
    return list;
  }

  void print_oldest() {
    std::string list = running_.front().get();
    running_.pop_front();
    if (!list.empty() && !std::exchange(has_started_, true)) list.replace(0, 1, opening());
    out_.write(list);
  }

  const Tokenizer& tokenizer_;
  int threads_;
  bool json_;
  bool has_started_ = false;
  Stream out_ = Stream::output();
  std::deque<std::future<std::string>> running_;  // last, so that they end before what they read
};

}  // namespace

int tokenize_command(const Arguments& arguments, Console& console) {
  const Recipe recipe = load_recipe(arguments.recipe);
  const Tokenizer tokenizer = load_tokenizer(recipe, console);
  console.end_progress();
  if (input_is_terminal()) console.info("Type the text, then press Ctrl-D.");

  // Some milliseconds of work, which repay starting a thread.
  constexpr size_t kBlockBytes = 256 << 10;
  // Twice the cores keeps them busy while a slow part holds up the printing.
  const int threads = threads_of(recipe);
  IdPrinter printer(tokenizer, threads == 1 ? 1 : 2 * threads, arguments.json);
  std::string part;
  for (bool is_last = false; !is_last;) {
    const std::string block = read_input_block(kBlockBytes);
    is_last = block.size() < kBlockBytes;
    const size_t cut = is_last ? block.size() : tokenizer.last_cut(block);
    part.append(block, 0, cut);
    if (cut > 0 || is_last) printer.add(std::exchange(part, {}));
    part.append(block, cut);
  }
  printer.finish();
  return 0;
}

}  // namespace shoal
