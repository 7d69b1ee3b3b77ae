#include "shoal/serving/block_writer.h"

namespace shoal::serving {

std::string BlockWriter::add(size_t /*answer*/, const Event& event) {
  Reply piece = reader_.add(event);
  std::string events;
  extend({Block::Kind::reasoning, std::move(piece.reasoning)}, events);
  extend({Block::Kind::text, std::move(piece.content)}, events);
  for (ToolCall& call : piece.calls)
    extend({Block::Kind::call, std::move(call.arguments), std::move(call.id), std::move(call.name)}, events);
  if (event.finish == Finish::none) return events;
  last_event_ = event;
  if (blocks_.empty()) open({Block::Kind::text}, events);
  close(event.finish == Finish::length, events);
  return events;
}

// The last events may each repeat the whole text, and so may a store.
uint64_t BlockWriter::bytes() const { return 12 * reader_.bytes() + 2048 * blocks_.size(); }

void BlockWriter::open(Block block, std::string& events) {
  if (!blocks_.empty()) close(false, events);
  blocks_.push_back(std::move(block));
  if (streams_) events += on_open();
}

void BlockWriter::extend(Block piece, std::string& events) {
  if (piece.text.empty()) return;
  const std::string text = std::exchange(piece.text, {});
  if (blocks_.empty() || blocks_.back().kind != piece.kind || blocks_.back().call_id != piece.call_id)
    open(std::move(piece), events);
  blocks_.back().text += text;
  if (streams_) events += on_extend(text);
}

void BlockWriter::close(bool is_cut_off, std::string& events) {
  Block& block = blocks_.back();
  block.is_whole = block.kind == Block::Kind::call ? json_or_null(block.text).is_object() : !is_cut_off;
  if (streams_) events += on_close();
}

}  // namespace shoal::serving
