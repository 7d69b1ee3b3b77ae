#include "shoal/jobs/training/batch_source.h"

namespace shoal {
namespace {

class DatasetBatches final : public BatchSource {
 public:
  DatasetBatches(TrainingStream stream, bool is_counted)
      : stream_(std::move(stream)), is_counted_(is_counted) {}

  std::optional<DataBatch> next() override { return stream_.next(); }

  void warn_of_losses() override {
    if (!is_counted_) stream_.warn_of_losses();
  }

 private:
  TrainingStream stream_;
  bool is_counted_;
};

}  // namespace

std::unique_ptr<BatchSource> dataset_batches(const Dataset& data, int64_t batch_size,
                                             std::string_view position, bool is_counted) {
  return std::make_unique<DatasetBatches>(data.batches(batch_size, position), is_counted);
}

}  // namespace shoal
