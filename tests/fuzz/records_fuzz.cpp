// Reads any bytes as a data file, checking that reading advances and that the last record can be read again.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "shoal/base/json.h"
#include "shoal/data/readers/record_reader.h"

namespace {

void read_to_end(shoal::RecordReader& reader) {
  std::optional<shoal::Record> last;
  while (true) {
    const shoal::RecordPosition before = reader.position();
    try {
      std::optional<shoal::Record> record = reader.next();
      if (!record) break;
      last = std::move(record);
    } catch (const shoal::BadRow&) {  // NOLINT(bugprone-empty-catch): reading goes on
    }
    if (reader.position() <= before) std::abort();
  }
  if (!last) return;
  reader.seek(last->address);
  const std::optional<shoal::Record> again = reader.next();
  // dump throws on text that is not UTF-8.
  if (!again || again->place != last->place || again->columns->dump() != last->columns->dump()) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const int file = ::memfd_create("rows", 0);
  if (::write(file, data, size) != static_cast<ssize_t>(size)) std::abort();
  try {
    shoal::Reporter quiet;
    shoal::RecordReader reader({fmt::format("/dev/fd/{}", file)}, {}, quiet);
    read_to_end(reader);
  } catch (const shoal::InputError&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
  ::close(file);
  return 0;
}
