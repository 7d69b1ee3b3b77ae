// Many clients at once over loopback, a third of them hanging up. SHOAL_SOAK_SECONDS makes it go on that
// long.
#include <arpa/inet.h>
#include <malloc.h>
#include <sys/socket.h>
#include <unistd.h>

#include <fstream>
#include <random>
#include <set>
#include <thread>

#include "infer/tiny_model.h"
#include "shoal/base/json.h"
#include "shoal/base/stopwatch.h"
#include "shoal/infer/engine.h"
#include "shoal/server/server.h"
#include "shoal/serving/service.h"
#include "text/small_tokenizers.h"

// Present under a sanitizer, which has a heap of its own.
extern "C" [[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes();

namespace shoal::server {
namespace {

constexpr int kClients = 64;
constexpr int kQuestions = 24;

size_t heap_bytes() {
  if (__sanitizer_get_current_allocated_bytes != nullptr) return __sanitizer_get_current_allocated_bytes();
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

size_t resident_bytes() {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

class Client {
 public:
  Client(uint16_t port, std::string_view bytes) {
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
    EXPECT_EQ(send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL), bytes.size());
  }
  ~Client() { close(socket_); }

  // Less if the server closes first.
  std::string receive(size_t most) const {
    std::string bytes(most, '\0');
    bytes.resize(std::max<ssize_t>(recv(socket_, bytes.data(), most, MSG_WAITALL), 0));
    return bytes;
  }

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM, 0);
};

// Chats and completions, greedy, sampled and constrained, with and without an adapter. Prompts share
// prefixes.
std::string question(int number, bool streams) {
  const std::string text = fmt::format("{:a<{}}{}", "", 8 + 4 * (number % 3), number);
  Json body = {
      {"model", number % 5 < 2 ? "tuned" : "base"}, {"max_tokens", 6 + number % 7}, {"stream", streams}};
  if (number % 3 == 0) body.update({{"seed", number}, {"top_k", 4}, {"n", 2}});
  if (number == 3) body.update({{"max_tokens", 48}, {"ignore_eos", true}});  // the cache cannot hold both
  if (number % 4 == 0) body["response_format"] = {{"type", "json_object"}};
  const bool is_chat = number % 2 == 0;
  body[is_chat ? "messages" : "prompt"] =
      is_chat ? Json::array({{{"role", "user"}, {"content", text}}}) : Json(text);
  const std::string json = dump_json(body);
  return fmt::format("POST {} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{}",
                     is_chat ? serving::kChatRoute : serving::kCompletionRoute, json.size(), json);
}

// The text of each choice, whether streamed or not. Either way each JSON object is a line.
std::map<int, std::string> answers_in(const std::string& response) {
  EXPECT_TRUE(response.starts_with("HTTP/1.1 200 ")) << response;
  std::map<int, std::string> answers;
  for (size_t begin = response.find('{'); begin != std::string::npos;) {
    const size_t end = response.find('\n', begin);
    Json body = parse_json(response.substr(begin, end - begin), "response");
    for (Json& choice : body.at("choices")) {
      std::string& answer = answers[choice["index"]];
      for (const Json& part : {choice["text"], choice["message"]["content"], choice["delta"]["content"],
                               choice["finish_reason"]}) {
        if (part.is_string()) answer += part.get<std::string>();
      }
    }
    begin = response.find('{', end);
  }
  return answers;
}

TextCodec soak_codec() {
  const test::TempDir folder;
  folder.write("tokenizer.json", test::byte_level_tokenizer().json());
  folder.write("config.json", R"({"eos_token_id": 0})");
  return TextCodec::load(folder.path(),
                         {.template_text = "{% for m in messages %}{{ m.content }}:{% endfor %}"});
}

class Soak : public ::testing::Test {
 protected:
  void TearDown() override {
    stop = true;
    thread.join();
  }

  std::map<int, std::string> ask(int number, bool streams) const {
    return answers_in(Client(port, question(number, streams)).receive(1 << 15));
  }

  // Halfway through the request, before the answer, or within it.
  void hang_up(int number, unsigned stage) const {
    const std::string bytes = question(number, true);
    const Client client(port, stage == 0 ? bytes.substr(0, bytes.size() - 20) : bytes);
    if (stage < 2) return;
    EXPECT_FALSE(client.receive(300).empty());
  }

  // Every client asks once, all at the same time.
  void run_round(int round) const {
    std::vector<std::jthread> clients;
    clients.reserve(kClients);
    for (int client = 0; client < kClients; ++client) {
      clients.emplace_back([this, client, round] {
        std::mt19937 random(round * kClients + client);
        const int number = static_cast<int>(random() % kQuestions);
        if (client % 3 == 0) {
          hang_up(number, random() % 3);
        } else {
          EXPECT_EQ(ask(number, random() % 2 == 0), alone[number]) << "question " << number;
        }
      });
    }
  }

  void wait_until_idle() const {
    const auto is_idle = [this] {
      const std::string metrics = Client(port, "GET /metrics HTTP/1.0\r\n\r\n").receive(1 << 15);
      return std::ranges::all_of(std::array{"http_connections 1\n", "answers_running 0\n",
                                            "answers_waiting 0\n", "cache_pages_used 0\n"},
                                 [&](const char* line) { return metrics.find(line) != std::string::npos; });
    };
    for (const Stopwatch waited; !is_idle(); std::this_thread::sleep_for(std::chrono::milliseconds(10)))
      ASSERT_LT(waited.seconds(), 120) << "something is never freed";
  }

  test::TinyModel tiny{"llama", "", 1};
  TextCodec codec = soak_codec();
  // So small a cache that answers are pre-empted.
  Engine engine{tiny.scheduler({.cache_tokens = 96, .page_size = 2, .step_tokens = 48}, codec.tokenizer()),
                256};
  serving::Service service{engine,
                           {.models = {{"base", kNoAdapter, codec}, {"tuned", 0, codec}}, .vocabulary = 261}};
  Reporter reporter;
  Server server{{.port = 0}, reporter};
  uint16_t port = std::stoi(server.url().substr(server.url().rfind(':') + 1));
  std::atomic<bool> stop = false;
  std::thread thread{[this] { server.run(service, stop); }};
  std::vector<std::map<int, std::string>> alone;
};

TEST_F(Soak, EveryAnswerIsAsIfAskedAloneAndNothingIsKept) {
  const char* setting = std::getenv("SHOAL_SOAK_SECONDS");
  const double seconds = setting != nullptr ? std::stod(setting) : 0;
  for (int number = 0; number < kQuestions; ++number) alone.push_back(ask(number, false));
  EXPECT_GT(std::set(alone.begin(), alone.end()).size(), kQuestions * 3 / 4);  // so that a mix-up would show

  int round = 0;
  while (round < 2) run_round(round++);
  wait_until_idle();
  const size_t warm_heap = heap_bytes();
  const size_t warm_resident = resident_bytes();
  size_t largest_rise = 0;
  for (const Stopwatch age; (round < 6 || age.seconds() < seconds) && !HasFailure();) {
    const Stopwatch busy;
    const size_t before = heap_bytes();
    run_round(round++);
    wait_until_idle();
    largest_rise = std::max(largest_rise, std::max(heap_bytes(), before) - before);
    // A long run leaves half of the time to the machine's other users.
    if (seconds > 0) std::this_thread::sleep_for(std::chrono::duration<double>(busy.seconds()));
  }

  const SchedulerStats stats = engine.stats();
  fmt::print("{} requests, {} answers cancelled, {} pre-empted; heap {} to {} kB, resident {} to {} kB\n",
             round * kClients, stats.cancelled, stats.preemptions, warm_heap / 1000, heap_bytes() / 1000,
             warm_resident / 1000, resident_bytes() / 1000);
  // One rise is no leak: the tokenizer makes a second word cache when two threads first use it at once.
  EXPECT_LT(heap_bytes(), warm_heap + largest_rise + 250'000);
  EXPECT_GT(stats.cancelled, 0);
  EXPECT_GT(stats.preemptions, 0);
  EXPECT_GT(stats.cached_tokens, 0);
  EXPECT_EQ(stats.failed, 0);
}

}  // namespace
}  // namespace shoal::server
