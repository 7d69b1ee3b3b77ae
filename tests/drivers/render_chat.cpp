// Answers each JSON line of standard input with one line: the result, or {"error": message}.
//
//   {"source": TEMPLATE, "variables": {...}}           renders a bare template
//   {"load": FOLDER, "template", "args", "system"}     loads a codec for the lines that follow
//   {"messages": [...], "tools", "prompt": BOOLEAN}    renders; gives the prompt's ids, or the training ids,
//                                                      or the refusal to encode what was rendered
//   {"reply": IDS, "after": IDS, "tools"}              reads a reply as serving does, whole and token by
//   token
//   {"save": FOLDER}
#include <algorithm>
#include <iostream>
#include <memory>

#include "shoal/base/json.h"
#include "shoal/jinja/from_json.h"
#include "shoal/jinja/template.h"
#include "shoal/text/reply_parser.h"
#include "shoal/text/text_codec.h"

namespace shoal {
namespace {

Json render_source(const Json& request) {
  const jinja::Value given = jinja::from_json(request.at("variables"), jinja::Origin::foreign);
  jinja::Variables variables;
  for (const auto& [name, value] : given.dict().entries) variables.emplace(name.text().view(), value);
  const jinja::Template parsed(request.at("source").get<std::string>());
  return {{"text", parsed.render(variables).text.view()}};
}

TextCodec load_codec(const Json& request) {
  ChatOptions options{.template_args = request.value("args", TemplateArgs())};
  if (request.contains("template")) options.template_text = request["template"].get<std::string>();
  if (request.contains("system")) options.system = request["system"].get<std::string>();
  return TextCodec::load(request["load"].get<std::string>(), options);
}

Json encode(const TextCodec& codec, const Json& request) {
  const Json& messages = request.at("messages");
  const Json tools = request.value("tools", Json());
  const bool prompt = request.value("prompt", false);
  const std::string text = codec.render(messages, tools, prompt);
  try {
    if (prompt) return {{"text", text}, {"ids", codec.encode_prompt(messages, tools)}};
    const TrainingTokens tokens = codec.encode_for_training(messages, tools);
    return {{"text", text}, {"ids", tokens.ids}, {"is_target", tokens.is_target}, {"notes", tokens.notes}};
  } catch (const InputError& error) {
    return {{"text", text}, {"refusal", error.what()}};
  }
}

Json read_reply(const TextCodec& codec, const Json& request) {
  const Tokenizer& tokenizer = codec.tokenizer();
  const std::string prompt = tokenizer.decode(request.at("after").get<std::vector<TokenId>>(), false);
  const ReplyOptions options{.format = codec.reply_format(),
                             .reasoning = find_reasoning(tokenizer, prompt, *codec.reply_format().thought),
                             .tools = std::make_shared<const Json>(request.value("tools", Json()))};
  const std::vector<TokenId> shown = special_markers(tokenizer, options);
  ReplyParser parser(options);
  Reply streamed;
  std::string text;
  for (const TokenId token : request.at("reply").get<std::vector<TokenId>>()) {
    if (std::ranges::count(codec.stop_tokens(), token) > 0) break;
    if (tokenizer.is_special(token) && std::ranges::count(shown, token) == 0) continue;
    streamed += parser.push(tokenizer.token_bytes(token));
    text += tokenizer.token_bytes(token);
  }
  streamed += parser.finish();
  if (streamed != parse_reply(text, options)) fail_input("the stream differs");
  Json calls = Json::array();
  for (const ToolCall& call : streamed.calls)
    calls.push_back({{"name", call.name}, {"arguments", parse_json(call.arguments, "arguments")}});
  return {{"reasoning", streamed.reasoning}, {"content", streamed.content}, {"calls", calls}};
}

Json answer(const Json& request, std::optional<TextCodec>& codec) {
  if (request.contains("source")) return render_source(request);
  if (request.contains("load")) codec = load_codec(request);
  if (!codec) fail_input("no codec is loaded");
  if (request.contains("messages")) return encode(*codec, request);
  if (request.contains("reply")) return read_reply(*codec, request);
  if (request.contains("save")) codec->save(real_file_system(), request["save"].get<std::string>());
  return {{"stop_tokens", codec->stop_tokens()}};
}

void answer_lines() {
  std::optional<TextCodec> codec;
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << dump_json(answer(parse_json(line, "request"), codec)) << '\n';
    } catch (const InputError& error) {
      std::cout << dump_json({{"error", error.what()}}) << '\n';
    }
  }
}

}  // namespace
}  // namespace shoal

int main() {
  try {
    shoal::answer_lines();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
