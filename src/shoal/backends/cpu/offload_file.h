// Where offloaded tensors wait: a file without a name, so it is gone however the process ends.
#pragma once

#include <map>

#include "shoal/base/files.h"
#include "shoal/base/system.h"
#include "shoal/tensor/tensor.h"

namespace shoal::cpu {

// For one thread at a time. The calls throw Error, naming the folder, if the disk fails or fills.
class OffloadFile {
 public:
  // The file is made when it is first written. An empty path means the folder for temporary files.
  explicit OffloadFile(Path folder) : folder_(std::move(folder)) {}

  void write(const Tensor& tensor);
  // Also gives its room on the disk back.
  void read(const Tensor& tensor);

 private:
  void open();
  [[noreturn]] void give_up() const;

  Path folder_;
  Descriptor file_;
  int64_t end_ = 0;
  std::map<const Buffer*, int64_t> places_;
};

}  // namespace shoal::cpu
