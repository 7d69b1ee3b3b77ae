#include "shoal/serving/chat_job.h"

#include <algorithm>

#include "shoal/base/hash.h"
#include "shoal/serving/chat_prompt.h"
#include "shoal/serving/thought_limit.h"

namespace shoal::serving {
namespace {

bool is_strict(const Json& tool) { return member(tool["function"], "strict") == true; }

// A model that is free to call or not is held only to the parameters of strict tools.
Json with_strict_parameters(Json tools) {
  for (Json& tool : tools) {
    if (!is_strict(tool)) tool["function"]["parameters"] = Json::object();
  }
  return tools;
}

std::optional<Grammar> grammar_for(const ChatRequest& chat, const ReplyOptions& reply, bool is_begun) {
  const Thinking thinking{reply.reasoning, reply.format.thought};
  const ToolUse& use = chat.use;
  std::optional<Grammar> format;
  if (chat.schema)
    format = blaming(chat.schema_name, [&] { return Grammar::json_schema(*chat.schema, thinking); });
  const bool is_required = use.mode == ToolUse::Mode::required;
  const bool is_enforced = is_required || chat.schema || (use.is_enforced && !is_begun) ||
                           std::ranges::any_of(use.callable, is_strict);
  if (reply.format.calls == nullptr || !is_enforced) return format;
  const Json tools = is_required ? use.callable : with_strict_parameters(use.callable);
  const CallChoice choice{tools, *reply.format.calls, use.several};
  return blaming("tools", [&] {
    if (is_required) return Grammar::calls(choice, thinking);
    return chat.schema ? Grammar::calls_or_json(choice, *chat.schema, thinking)
                       : Grammar::calls_or_text(choice, thinking);
  });
}

ReplyOptions reply_options(const ChatRequest& chat, const TextCodec& codec, Reasoning reasoning) {
  ReplyOptions reply{.format = codec.reply_format(),
                     .reasoning = reasoning,
                     .tools = std::make_shared<const Json>(chat.use.callable)};
  // With all its own openings masked, a model that never thinks might begin a thought that it cannot end.
  const bool is_led = chat.schema || chat.use.mode == ToolUse::Mode::required;
  if (is_led && reasoning == Reasoning::kOptional && !reply.format.expects_thought)
    reply.reasoning = Reasoning::kNever;
  if (chat.use.mode == ToolUse::Mode::none || chat.use.callable.empty()) {
    reply.format.calls = nullptr;
  } else if (reply.format.calls == nullptr) {
    if (chat.use.mode == ToolUse::Mode::optional) {
      refuse_parameter("tools",
                       "need a chat template that writes calls in a known format, such as --chat-template "
                       "chatml-tools, unless 'tool_choice' asks for a call or for none");
    }
    reply.format.calls = &call_format("Hermes");  // a model that knows no format can still be led through one
  }
  return reply;
}

std::shared_ptr<TokenConstraint> constrain_from(const std::string& begun, const Grammar& grammar,
                                                const Served& model, const ChatRequest& chat) {
  std::shared_ptr<TokenConstraint> constraint = model.vocabulary().constrain(grammar);
  if (begun.empty()) return constraint;
  try {
    for (const TokenId token : model.codec.tokenizer().encode(begun, false)) constraint->accept(token);
  } catch (const Error&) {
    refuse_parameter(chat.messages_name, "end with the start of an answer that is not in the form asked for");
  }
  return constraint;
}

// A template that cannot turn thinking off leaves the model free to begin, or even begins for it.
std::optional<int64_t> thought_tokens_of(const ChatRequest& chat) {
  const bool is_turned_on = std::ranges::any_of(chat.template_args, [](const auto& argument) {
    const auto& [name, value] = argument;
    if (name == "enable_thinking" || name == "thinking") return value == "true";
    return (name == "reasoning_effort" || name == "reasoning_strength") && value != R"("none")";
  });
  return chat.thinks.value_or(chat.effort != "none") || is_turned_on ? chat.thought_tokens : 0;
}

}  // namespace

Reply ReplyReader::add(const Event& event) {
  const bool was_reasoning = parser_.is_reasoning();
  Reply piece = parser_.push(event.text);
  if (event.token && (was_reasoning || parser_.is_reasoning())) ++reasoning_tokens_;
  if (event.finish != Finish::none) piece += parser_.finish();
  bytes_ += event.text.size();
  if (first_call_.empty() && !piece.calls.empty()) first_call_ = piece.calls.front().id;
  if (!several_calls_)
    std::erase_if(piece.calls, [&](const ToolCall& call) { return call.id != first_call_; });
  return piece;
}

std::vector<ReplyReader> add_chat(Job& job, const ChatRequest& chat, bool streams_calls) {
  const Served& model = *job.model;
  const Tokenizer& tokenizer = model.codec.tokenizer();
  ChatPrompt prompt = chat_prompt(chat, model.codec);
  ReplyOptions reply = reply_options(chat, model.codec, prompt.reasoning);
  Request request = chat.answer;
  request.prompt = std::move(prompt.ids);
  request.continues_prompt = chat.continues;
  request.shown_tokens = special_markers(tokenizer, reply);
  job.add_prompt(request, chat.messages_name);

  const std::optional<Grammar> grammar = grammar_for(chat, reply, !prompt.begun.empty());
  if (grammar && request.stop_tokens.empty() && !model.codec.stop_tokens().empty())
    refuse_parameter("ignore_eos", "cannot go with an enforced format or call");
  const std::optional<int64_t> thought_tokens =
      reply.reasoning != Reasoning::kNever ? thought_tokens_of(chat) : std::nullopt;
  if (grammar || thought_tokens) job.memory.grow(job.answers_per_prompt * job.options.vocabulary / 8);
  if (grammar) job.memory.grow(grammar->bytes(job.answers_per_prompt, job.options.vocabulary));
  if (reply.format.calls != nullptr) job.memory.grow(8 * dump_json(*reply.tools).size());
  reply.streams_calls = streams_calls && grammar;

  std::vector<ReplyReader> readers;
  const uint64_t id_seed = random_word();
  for (Request& answer : job.requests) {
    if (grammar) answer.constraint = constrain_from(prompt.begun, *grammar, model, chat);
    if (thought_tokens)
      answer.constraint = limit_thought(tokenizer, reply, *thought_tokens, answer.constraint);
    reply.id_seed = random_bits(id_seed, readers.size());
    readers.emplace_back(reply, chat.use.several);
  }
  return readers;
}

}  // namespace shoal::serving
