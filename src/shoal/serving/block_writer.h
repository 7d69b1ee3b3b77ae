// For protocols in which a reply is a list of blocks, each opened, extended and closed in turn.
#pragma once

#include "shoal/serving/chat_job.h"

namespace shoal::serving {

struct Block {
  enum class Kind : uint8_t { reasoning, text, call };

  Kind kind;
  std::string text;  // a call's arguments
  std::string call_id;
  std::string name;
  bool is_whole = false;  // it is closed, and was not cut off
};

// For a job of one answer. A reply with nothing in it has one empty text.
class BlockWriter : public Writer {
 public:
  BlockWriter(ReplyReader reader, bool streams) : reader_(std::move(reader)), streams_(streams) {}

  std::string add(size_t answer, const Event& event) final;
  uint64_t bytes() const override;

 protected:
  bool streams() const { return streams_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  int64_t reasoning_tokens() const { return reader_.reasoning_tokens(); }
  const Event& last_event() const { return last_event_; }

 private:
  // In a stream: the events for the last of blocks(). It has no text when it opens.
  virtual std::string on_open() = 0;
  virtual std::string on_extend(const std::string& piece) = 0;
  virtual std::string on_close() = 0;

  void open(Block block, std::string& events);
  void extend(Block piece, std::string& events);
  void close(bool is_cut_off, std::string& events);

  ReplyReader reader_;
  bool streams_;
  std::vector<Block> blocks_;
  Event last_event_;
};

}  // namespace shoal::serving
