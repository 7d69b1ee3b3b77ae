// Writing files as people save them, and reading them back.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "shoal/data/readers/record_reader.h"

namespace shoal::test {

struct HeardMessages : Reporter {
  void info(std::string_view message) override { warn(message); }
  void warn(std::string_view message) override { text.append(message).append("\n"); }

  std::string text;
};

using Lines = std::vector<std::string>;

struct FileContents {
  Lines rows;  // each as compact JSON
  Lines places;
  Lines bad_rows;
  std::string messages;
};

// Goes on past bad rows.
FileContents read_records(const std::vector<Path>& files, const ReaderOptions& options = {});

// Saves the bytes under that name first. Places and messages leave out the scratch folder.
FileContents read_saved(std::string_view name, std::string_view bytes, const ReaderOptions& options = {});

std::string gzipped(std::string_view bytes);
std::string zstd_packed(std::string_view bytes);

// `encoding` is a name that iconv knows.
std::string encoded_as(const char* encoding, std::string utf8);

std::string with_replaced(std::string text, std::string_view from, std::string_view to);
std::string repeated_text(std::string_view piece, size_t times);

}  // namespace shoal::test
