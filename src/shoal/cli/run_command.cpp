#include "shoal/api/generator.h"
#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/cli/commands.h"
#include "shoal/cli/profile_table.h"
#include "shoal/runtime/job_profile.h"

namespace shoal {
namespace {

Json answer_json(const Answer& answer) {
  return {{"text", answer.text},
          {"token_ids", answer.token_ids},
          {"finish_reason", answer.finish_reason},
          {"prompt_tokens", answer.prompt_tokens},
          {"prefill_seconds", answer.prefill_seconds},
          {"decode_seconds", answer.decode_seconds}};
}

class Conversation {
 public:
  Conversation(const Recipe& recipe, bool json, Console& console,
               const std::shared_ptr<Deployment>& deployment)
      : profile_(recipe, JobKind::serve, deployment),
        generator_(recipe, console, profile_.deployment()),
        console_(console),
        json_(json),
        raw_(recipe.raw) {
    console.end_progress();
    if (!raw_ && !generator_.has_chat_template()) {
      console.warn("the model has no chat template, so it continues the text, as with --raw");
      raw_ = true;
    }
  }

  bool is_raw() const { return raw_; }

  void answer_once(const std::string& prompt) {
    const Answer answer = answer_to(prompt);
    finish(answer_json(answer));
  }

  // A line is a turn. With --json the last answer is the result, and `turns` has them all.
  void chat() {
    const bool is_typed = input_is_terminal();
    if (is_typed) console_.info(raw_ ? "Ctrl-D ends." : "/clear forgets the conversation; Ctrl-D ends it.");
    Json turns = Json::array();
    while (const std::optional<std::string> line = next_line(is_typed)) {
      if (is_typed && *line == "/clear") history_.clear();
      if (line->empty() || (is_typed && *line == "/clear")) continue;
      try {
        turns.push_back(answer_json(answer_to(*line)));
      } catch (const InputError& error) {
        if (!is_typed) throw;
        console_.error(error.what());
      }
    }
    if (turns.empty() && !is_typed) fail_input("no prompt given, and standard input is empty");
    Json result = turns.empty() ? Json::object() : turns.back();
    result["turns"] = std::move(turns);
    finish(std::move(result));
  }

 private:
  void finish(Json result) const {
    const Json profile = profile_.to_json();
    if (!profile.is_null()) result["profile"] = profile;
    if (json_) {
      out_.write_json(result);
    } else {
      Stream::errors().write(profile_table(profile));
    }
  }

  static std::optional<std::string> next_line(bool is_typed) {
    const Stream errors = Stream::errors();
    if (is_typed) errors.write("\n" + errors.styled(Style::bold, "> "));
    std::optional<std::string> line = read_input_line();
    if (is_typed && !line) errors.write("\n");
    return line;
  }

  Answer answer_to(const std::string& prompt) {
    const auto show = [this](std::string_view piece) {
      if (!json_) out_.write_foreign(piece);
    };
    std::vector<ChatMessage> asked = history_;
    asked.push_back({"user", prompt});
    Answer answer = raw_ ? generator_.complete(prompt, show) : generator_.reply(asked, show);
    history_ = std::move(asked);
    history_.push_back({"assistant", answer.text});
    show("\n");
    show_speed(answer);
    return answer;
  }

  static void show_speed(const Answer& answer) {
    const Stream errors = Stream::errors();
    if (!errors.is_terminal()) return;
    const size_t tokens = answer.token_ids.size();
    std::string note = fmt::format("{} token{}", tokens, tokens == 1 ? "" : "s");
    if (tokens > 1)
      note += fmt::format(", {:.0f} tok/s", static_cast<double>(tokens - 1) / answer.decode_seconds);
    if (answer.finish_reason == "length") note += "; cut off by --max-tokens or the model's context";
    errors.write(errors.styled(Style::dim, "[" + note + "]") + "\n");
  }

  JobProfile profile_;
  Generator generator_;
  Console& console_;
  Stream out_ = Stream::output();
  bool json_;
  bool raw_;
  std::vector<ChatMessage> history_;
};

}  // namespace

int run_command(const Arguments& arguments, Console& console) {
  Conversation conversation(load_recipe(arguments.recipe), arguments.json, console, arguments.launched);
  // Raw text has no turns, so a pipe of it is one prompt.
  const bool reads_all =
      arguments.prompt ? arguments.prompt == "-" : conversation.is_raw() && !input_is_terminal();
  if (reads_all || arguments.prompt) {
    conversation.answer_once(reads_all ? read_input() : arguments.prompt.value_or(""));
  } else {
    conversation.chat();
  }
  return 0;
}

}  // namespace shoal
