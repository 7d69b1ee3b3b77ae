#include "shoal/server/request_reader.h"

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <charconv>

#include "shoal/server/options.h"

namespace shoal::server {
namespace {

namespace http = boost::beast::http;

std::string path_of(std::string_view target) {
  target = target.substr(0, target.find('?'));
  std::string path;
  for (size_t i = 0; i < target.size(); ++i) {
    const char* digits = target.data() + i + 1;
    uint8_t byte = 0;
    const bool is_escape = target[i] == '%' && i + 2 < target.size() &&
                           std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    path += is_escape ? static_cast<char>(byte) : target[i];
    if (is_escape) i += 2;
  }
  return path;
}

RequestHead head_of(const http::request<http::string_body>& request) {
  const bool is_current = request.version() == 11;
  return {
      .method = request.method_string(),
      .path = path_of(request.target()),
      .host = request[http::field::host],
      .origin = request[http::field::origin],
      .authorization = request[http::field::authorization],
      .api_key = request["x-api-key"],
      .asked_headers = request[http::field::access_control_request_headers],
      .takes_chunks = is_current,
      .keeps_alive = is_current && request.keep_alive(),
      .awaits_continue = is_current && boost::beast::iequals(request[http::field::expect], "100-continue")};
}

serving::Response response_to(boost::system::error_code error) {
  using serving::error_response;
  if (error == http::error::body_limit)
    return error_response(413, fmt::format("the body is over the limit of {} bytes", kMostBodyBytes));
  if (error == http::error::header_limit)
    return error_response(400, fmt::format("the headers are over the limit of {} bytes", kMostHeadBytes));
  return error_response(400, "not valid HTTP: " + error.message());
}

}  // namespace

struct RequestReader::Parser : http::request_parser<http::string_body> {};

RequestReader::RequestReader() { next(); }
RequestReader::~RequestReader() = default;

void RequestReader::add(std::string_view bytes) { input_ += bytes; }

RequestReader::Step RequestReader::advance() {
  while (!parser_->is_done() && !input_.empty()) {
    const bool had_head = parser_->is_header_done();
    boost::system::error_code error;
    const size_t parsed = parser_->put(boost::asio::buffer(std::as_const(input_)), error);
    input_.erase(0, parsed);
    // Beast's own limit starts afresh with each piece, and does not cover the lines between chunks.
    head_bytes_ = had_head ? 0 : head_bytes_ + parsed;
    fields_bytes_ = std::max(fields_bytes_, head_bytes_);
    const bool is_starved = error == http::error::need_more;
    if (head_bytes_ + (is_starved ? input_.size() : 0) > kMostHeadBytes) {
      error = http::error::header_limit;
    } else if (is_starved) {
      break;
    }
    if (error) {
      fault_ = response_to(error);
      return Step::fault;
    }
    if (had_head) continue;
    head_ = head_of(parser_->get());
    parser_->eager(true);
    return Step::head;
  }
  return parser_->is_done() ? Step::whole : Step::starved;
}

void RequestReader::next() {
  parser_ = std::make_unique<Parser>();
  parser_->header_limit(kMostHeadBytes);
  parser_->body_limit(kMostBodyBytes);
  head_bytes_ = fields_bytes_ = 0;
  input_.shrink_to_fit();
  head_ = {};
}

std::string RequestReader::take_body() { return std::move(parser_->get().body()); }
bool RequestReader::has_begun() const { return parser_->got_some(); }

// The parser keeps each field in a node of its own, however short.
size_t RequestReader::bytes() const {
  return input_.capacity() + 16 * fields_bytes_ + parser_->get().body().size();
}

}  // namespace shoal::server
