#include "data/readers/reading.h"

#include <iconv.h>
#include <zlib.h>
#include <zstd.h>

#include "shoal/base/json.h"
#include "support/files.h"

namespace shoal::test {

FileContents read_records(const std::vector<Path>& files, const ReaderOptions& options) {
  HeardMessages heard;
  RecordReader reader(files, options, heard);
  FileContents contents;
  for (bool more = true; more;) {
    try {
      const std::optional<Record> record = reader.next();
      more = record.has_value();
      if (!record) continue;
      contents.rows.push_back(record->columns->dump());
      contents.places.push_back(record->place);
    } catch (const BadRow& error) {
      contents.bad_rows.emplace_back(error.what());
    }
  }
  contents.messages = heard.text;
  return contents;
}

FileContents read_saved(std::string_view name, std::string_view bytes, const ReaderOptions& options) {
  const TempDir folder;
  FileContents contents = read_records({folder.write(name, bytes)}, options);
  const std::string prefix = (folder / "").string();
  for (std::string& place : contents.places) place = with_replaced(place, prefix, "");
  for (std::string& message : contents.bad_rows) message = with_replaced(message, prefix, "");
  contents.messages = with_replaced(contents.messages, prefix, "");
  return contents;
}

std::string gzipped(std::string_view bytes) {
  const TempDir folder;
  gzFile file = gzopen((folder / "packed").c_str(), "wb1");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
  return read_file(folder / "packed");
}

std::string zstd_packed(std::string_view bytes) {
  std::string packed(ZSTD_compressBound(bytes.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), bytes.data(), bytes.size(), 1));
  return packed;
}

std::string encoded_as(const char* encoding, std::string utf8) {
  std::string encoded(utf8.size() * 4 + 4, '\0');
  char* from = utf8.data();
  char* to = encoded.data();
  size_t from_left = utf8.size();
  size_t to_left = encoded.size();
  iconv_t converter = iconv_open(encoding, "UTF-8");
  iconv(converter, &from, &from_left, &to, &to_left);
  iconv_close(converter);
  if (from_left > 0) fail("iconv cannot write this text as {}", encoding);
  encoded.resize(encoded.size() - to_left);
  return encoded;
}

std::string with_replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string repeated_text(std::string_view piece, size_t times) {
  std::string text;
  for (size_t i = 0; i < times; ++i) text += piece;
  return text;
}

}  // namespace shoal::test
