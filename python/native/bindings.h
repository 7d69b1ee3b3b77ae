// What the files of the module shoal._native share. Only the package's own Python code calls the module.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <thread>

#include "shoal/shoal.h"

namespace shoal::python {

namespace nb = nanobind;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// Sends messages to the logger "shoal". On the thread that made it, progress is where Ctrl-C is noticed.
class LogReporter final : public Reporter {
 public:
  void info(std::string_view message) override;
  void warn(std::string_view message) override;
  void progress(const Progress& progress) override;

 private:
  std::thread::id caller_ = std::this_thread::get_id();
};

// Python's shoal.Tensor.
struct TensorView {
  HostTensor values;
  bool is_writable = false;
};

// Any array in this process's memory. One that is not contiguous is copied.
using ForeignArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

// Shares the array's memory, and keeps it alive. Any thread may drop the result.
HostTensor borrowed(const ForeignArray& array);

void bind_tensors(nb::module_& module);
void bind_sharding(nb::module_& module);
void bind_jobs(nb::module_& module);
void bind_training(nb::module_& module);

}  // namespace shoal::python
