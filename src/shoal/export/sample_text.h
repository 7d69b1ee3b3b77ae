// The text by which a quantised export is calibrated and judged.
#pragma once

#include "shoal/export/exported_model.h"

namespace shoal {

struct SampleText {
  std::vector<Example> calibration;  // only from --data
  std::vector<Example> held_out;
  std::string origin;  // of those, for messages
};

// From evenly all over the start of --data. Without that, some of the run's own data if that is still there,
// or else a few paragraphs of shoal's own.
SampleText sample_text(const ExportedModel& model, Reporter& reporter);

}  // namespace shoal
