// walk_grammar TOKENIZER STOP_TOKEN: each line of standard input is {"schema", "texts", "walks", "as_calls"}.
// It is answered with which of the texts the schema's grammar takes, and with random answers under it: as
// JSON, or as the arguments of a call in each format. An answer that the parser does not read is an error.
#include <iostream>

#include "../grammar/replier.h"
#include "shoal/base/json.h"
#include "shoal/grammar/grammar.h"
#include "shoal/text/reply_parser.h"

namespace shoal {
namespace {

Json walk(test::Replier& replier, const Json& request) {
  Json result = {{"taken", Json::array()}, {"answers", Json::array()}};
  const Grammar grammar = Grammar::json_schema(request.at("schema"), {});
  for (const Json& text : request.at("texts"))
    result["taken"].push_back(
        replier.takes(grammar, replier.tokenizer.encode(text.get<std::string>(), false)));
  const int walks = request.at("walks");
  for (int i = 0; i < walks; ++i) {
    if (const auto text = replier.random_reply(grammar)) result["answers"].push_back(*text);
  }
  if (request.at("as_calls") == false) return result;

  const Json function = {{"name", "f"}, {"parameters", request.at("schema")}};
  const auto tools = std::make_shared<const Json>(Json::array({{{"function", function}}}));
  for (const CallFormat& format : call_formats()) {
    const Thinking thinking = test::thinking_for(format);
    const Grammar calls = Grammar::calls({*tools, format, false}, thinking);
    for (int i = 0; i < walks; ++i) {
      const auto text = replier.random_reply(calls);
      if (!text) continue;
      const Reply reply = parse_reply(*text, {.format = {&format, thinking.format}, .tools = tools});
      if (reply.calls.size() != 1 || !reply.content.empty()) fail("this is not one call: {}", *text);
      result["answers"].push_back(reply.calls[0].arguments);
    }
  }
  return result;
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  shoal::test::Replier replier(shoal::Tokenizer::load(std::filesystem::path(argv[1])), std::stoi(argv[2]));
  for (std::string line; std::getline(std::cin, line);) {
    const shoal::Json request = shoal::parse_json(line, "request");
    try {
      std::cout << shoal::dump_json(shoal::walk(replier, request)) << '\n';
    } catch (const shoal::InputError& error) {
      std::cout << shoal::dump_json({{"refused", error.what()}}) << '\n';
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
