#include "bindings.h"

namespace shoal::python {
namespace {

void write_log(const char* level, std::string_view message) {
  const nb::gil_scoped_acquire gil;
  const nb::bytes text(message.data(), message.size());
  nb::module_::import_("logging").attr("getLogger")("shoal").attr(level)(
      "%s", text.attr("decode")("utf-8", "replace"));
}

void bind_errors(nb::module_& module) {
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<InputError> input_error(module, "InputError",
                                              nb::make_tuple(error, nb::handle(PyExc_ValueError)));
}

}  // namespace

void LogReporter::info(std::string_view message) { write_log("info", message); }

void LogReporter::warn(std::string_view message) { write_log("warning", message); }

void LogReporter::progress(const Progress& /*progress*/) {
  if (std::this_thread::get_id() != caller_) return;
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace shoal::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's signature
NB_MODULE(_native, module) {
  // What a user's global variables hold at exit is no leak.
  nanobind::set_leak_warnings(false);
  module.attr("version") = SHOAL_VERSION;
  shoal::python::bind_errors(module);
  shoal::python::bind_tensors(module);
  shoal::python::bind_jobs(module);
  shoal::python::bind_sharding(module);
  shoal::python::bind_training(module);
}
