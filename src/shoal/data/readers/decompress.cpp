#include <zlib.h>
#include <zstd.h>

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/data/readers/byte_input.h"

namespace shoal {
namespace {

// Any number of members, one after another, as cat, pigz and pzstd make them.
class Decompressor : public ByteSource {
 public:
  Decompressor(ByteInput input, std::string name) : input_(std::move(input)), name_(std::move(name)) {}
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;

  size_t read(char* out, size_t capacity) final {
    while (true) {
      const std::string_view packed = input_.peek(size_t{16} << 10);
      if (between_members_ && packed.empty()) return 0;
      if (between_members_ && packed[0] == '\0') {  // tapes and block devices pad with zeros
        input_.consume(std::min(packed.find_first_not_of('\0'), packed.size()));
        continue;
      }
      const Step step = advance(packed, out, capacity);
      input_.consume(step.consumed);
      between_members_ = step.member_ended;
      if (step.produced > 0) return step.produced;
      if (packed.empty() && !between_members_) {
        fail_input("{}: the compressed data is cut short; download or copy the file again", name_);
      }
    }
  }

 protected:
  struct Step {
    size_t consumed;
    size_t produced;
    bool member_ended;
  };

  virtual Step advance(std::string_view packed, char* out, size_t capacity) = 0;

  [[noreturn]] void fail_damaged(std::string_view cause) const {
    fail_input("{}: the compressed data is damaged ({}); download or copy the file again", name_, cause);
  }

 private:
  ByteInput input_;
  std::string name_;
  bool between_members_ = false;
};

class GzipBytes final : public Decompressor {
 public:
  GzipBytes(ByteInput input, std::string name) : Decompressor(std::move(input), std::move(name)) {
    constexpr int kExpectGzipHeader = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kExpectGzipHeader) != Z_OK) fail("out of memory");
  }
  ~GzipBytes() override { inflateEnd(&stream_); }

 private:
  Step advance(std::string_view packed, char* out, size_t capacity) override {
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));
    stream_.avail_in = packed.size();
    stream_.next_out = reinterpret_cast<Bytef*>(out);
    stream_.avail_out = capacity;
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      fail_damaged(stream_.msg != nullptr ? stream_.msg : zError(status));
    }
    const Step step{packed.size() - stream_.avail_in, capacity - stream_.avail_out, status == Z_STREAM_END};
    if (step.member_ended) inflateReset(&stream_);
    return step;
  }

  z_stream stream_{};
};

class ZstdBytes final : public Decompressor {
 public:
  ZstdBytes(ByteInput input, std::string name) : Decompressor(std::move(input), std::move(name)) {
    if (!context_) fail("out of memory");
    // Large public corpora are packed with --long=31. Only such a file pays for the window.
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, 31);
  }

 private:
  Step advance(std::string_view packed, char* out, size_t capacity) override {
    ZSTD_inBuffer from{packed.data(), packed.size(), 0};
    ZSTD_outBuffer to{out, capacity, 0};
    const size_t status = ZSTD_decompressStream(context_.get(), &to, &from);
    if (ZSTD_isError(status) != 0) fail_damaged(ZSTD_getErrorName(status));
    return {from.pos, to.pos, status == 0};
  }

  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

}  // namespace

ByteInput decompressed(ByteInput input, const std::string& name) {
  const std::string_view magic = input.peek(4);
  if (magic.starts_with("\x1f\x8b")) return ByteInput(std::make_unique<GzipBytes>(std::move(input), name));
  const bool skippable_frame = magic.ends_with("\x2a\x4d\x18") && (magic[0] & 0xf0) == 0x50;
  if (magic == "\x28\xb5\x2f\xfd" || skippable_frame) {
    return ByteInput(std::make_unique<ZstdBytes>(std::move(input), name));
  }
  return input;
}

}  // namespace shoal
