// HTTP requests out of one connection's bytes, within the limits of options.h.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "shoal/serving/response.h"

namespace shoal::server {

// An absent header is empty.
struct RequestHead {
  std::string method;
  std::string path;  // without its query, and with %XX decoded
  std::string host;
  std::string origin;
  std::string authorization;
  std::string api_key;        // x-api-key
  std::string asked_headers;  // a browser's, before a request to another origin
  bool takes_chunks = false;  // as HTTP/1.0 does not
  bool keeps_alive = false;
  bool awaits_continue = false;
};

class RequestReader {
 public:
  enum class Step : uint8_t { starved, head, whole, fault };

  RequestReader();
  ~RequestReader();

  void add(std::string_view bytes);
  // Parses until the bytes run out or there is news: `head` and then `whole`, or else a final `fault`.
  Step advance();
  // Forgets this request, and keeps the bytes that follow it.
  void next();

  // Empty before Step::head.
  const RequestHead& head() const { return head_; }
  std::string take_body();
  const serving::Response& fault() const { return fault_; }

  bool has_begun() const;
  // All the memory that it holds for a client.
  size_t bytes() const;
  size_t unparsed_bytes() const { return input_.size(); }

 private:
  struct Parser;

  std::unique_ptr<Parser> parser_;
  std::string input_;
  size_t head_bytes_ = 0;  // while it is parsed
  size_t fields_bytes_ = 0;
  RequestHead head_;
  serving::Response fault_;
};

}  // namespace shoal::server
