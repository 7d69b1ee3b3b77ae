// From run folders to the page that compares them.
#pragma once

#include <vector>

#include "shoal/base/files.h"
#include "shoal/base/reporter.h"

namespace shoal {

// Writes one self-contained HTML page. The runs may be unfinished, or still training.
// Throws InputError if a folder is not a run, or if `page` has content and is not an earlier report.
void write_report(const std::vector<Path>& runs, const Path& page, Reporter& reporter);

}  // namespace shoal
