// The requests that an OpenAI batch file or chat data stands for.
#pragma once

#include <deque>
#include <optional>
#include <unordered_set>

#include "shoal/base/json.h"
#include "shoal/data/rows/row_reader.h"
#include "shoal/data/rows/survey.h"
#include "shoal/recipe/recipe.h"

namespace shoal::batch {

struct Request {
  // A hash of what the data asks, by which a later run knows this request's record. Flags do not change it.
  uint64_t id = 0;
  Json custom_id;     // unique, or null for a bad line that has none of its own
  std::string place;  // "chats.jsonl:12"
  std::string fault;  // why it cannot be sent, if it cannot
  std::string route;  // "/v1/chat/completions"
  Json body;
  bool is_verbatim = false;       // the body is a batch file's
  Json carried = Json::object();  // what its record keeps for scoring
  Json prompt;                    // the body's messages or text, for the record too
};

// One pass over the files. Reads the recipe's `turns` and `limit`, and how it reads rows.
class RequestReader {
 public:
  // Without `has_template`, prompt and completion rows are continued as plain text, as they are trained.
  // `codec` is the model's, if shoal loads it.
  RequestReader(const Recipe& recipe, std::vector<Path> files, bool has_template, Reporter& reporter,
                const std::optional<TextCodec>& codec = std::nullopt);

  // A bad row is a request with a fault. Throws InputError for a fault of a whole file.
  std::optional<Request> next();

 private:
  bool read_row();
  void add_batch_line(const Json& row, Request request);
  void add_data_row(const Json& row, Request request);
  void add_turns(const ChatRow& chat, const Json& row, Request request);

  std::optional<TextCodec> codec_;
  RowReader row_reader_;
  RecordReader reader_;
  Reporter& reporter_;
  RowSurvey survey_;
  bool last_turn_only_;
  std::optional<int64_t> limit_;
  int64_t rows_ = 0;
  std::unordered_set<std::string> custom_ids_;
  std::deque<Request> ready_;
};

}  // namespace shoal::batch
