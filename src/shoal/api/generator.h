// Generating text from one model, a prompt or a conversation at a time.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/base/reporter.h"
#include "shoal/recipe/recipe.h"
#include "shoal/runtime/deployment.h"

namespace shoal {

struct ChatMessage {
  std::string role;
  std::string content;
};

struct Answer {
  std::string text;
  std::vector<int32_t> token_ids;  // all that were generated, a stop token included
  std::string finish_reason;       // "stop", "length" or "cancelled"
  int64_t prompt_tokens = 0;
  double prefill_seconds = 0;  // up to the first token
  double decode_seconds = 0;   // for the rest
};

class Generator {
 public:
  // Is given each piece of the text, in whole characters, as it is made.
  using OnText = std::function<void(std::string_view)>;
  // Is asked before each pass of the model, over a token or a part of the prompt. True ends the answer there.
  using IsCancelled = std::function<bool()>;

  Generator(const Recipe& recipe, Reporter& reporter, const std::shared_ptr<Deployment>& deployment = {});
  ~Generator();

  bool has_chat_template() const;

  // Later answers take `max_tokens`, `temperature`, `top_k`, `top_p` and `seed` from this recipe.
  void set_sampling(const Recipe& recipe);

  // Both throw InputError if the prompt leaves no room in the model's context.
  Answer complete(std::string_view text, const OnText& on_text = {}, const IsCancelled& is_cancelled = {});
  // Turns that the call before already saw are not computed again.
  Answer reply(const std::vector<ChatMessage>& conversation, const OnText& on_text = {},
               const IsCancelled& is_cancelled = {});

 private:
  struct State;
  Answer generate(std::vector<int32_t> prompt, bool continues_text, const OnText& on_text,
                  const IsCancelled& is_cancelled);

  std::unique_ptr<State> state_;
};

}  // namespace shoal
