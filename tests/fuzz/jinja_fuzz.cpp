#include <cstdlib>

#include "shoal/base/json.h"
#include "shoal/jinja/from_json.h"
#include "shoal/jinja/template.h"

namespace {

constexpr int64_t kFuzzSteps = 20'000;
constexpr std::string_view kFuzzMessages = R"([
  {"role": "user", "content": " héllo <think>\n"},
  {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"x": [1, 2.5, null]}}}]}
])";

void check_marks(const shoal::jinja::Text& text) {
  size_t previous_end = 0;
  for (const auto& [begin, end, source] : text.foreign()) {
    if (begin < previous_end || begin >= end || end > text.size()) std::abort();
    previous_end = end;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace jinja = shoal::jinja;
  try {
    const jinja::Template parsed({reinterpret_cast<const char*>(data), size});
    const jinja::Value messages =
        jinja::from_json(shoal::parse_json(kFuzzMessages, "messages"), jinja::Origin::foreign);
    const jinja::Variables variables = {{"messages", messages},
                                        {"tools", messages},
                                        {"s", jinja::Value(jinja::Text::from_outside("a b,é"))},
                                        {"add_generation_prompt", jinja::Value(true)}};
    check_marks(parsed.render(variables, kFuzzSteps).text);
  } catch (const shoal::InputError&) {
    return 0;
  }
  return 0;
}
