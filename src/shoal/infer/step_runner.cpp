#include "shoal/infer/step_runner.h"

#include <deque>

namespace shoal {
namespace {

class LocalRunner final : public StepRunner {
 public:
  LocalRunner(Backend& backend, const Model& model, DType precision, const KvLayout& layout, int64_t pages)
      : decoder_(backend, model, precision, layout, pages) {}

  Capacity capacity() const override { return {.pages = decoder_.cache().pages()}; }

  void start(std::span<const SequenceStep> sequences) override {
    results_.push_back(decoder_.step(sequences));
  }
  std::vector<StepResult> finish() override {
    std::vector<StepResult> oldest = std::move(results_.front());
    results_.pop_front();
    return oldest;
  }

  KvPages read(int32_t /*pool*/, const std::vector<int32_t>& pages) override {
    return decoder_.cache().read(pages);
  }
  void write(int32_t /*pool*/, const KvPages& copies, const std::vector<int32_t>& pages) override {
    decoder_.cache().write(copies, pages);
  }

 private:
  Decoder decoder_;
  std::deque<std::vector<StepResult>> results_;
};

}  // namespace

std::unique_ptr<StepRunner> make_local_runner(Backend& backend, const Model& model, DType precision,
                                              const KvLayout& layout, int64_t pages) {
  return std::make_unique<LocalRunner>(backend, model, precision, layout, pages);
}

}  // namespace shoal
