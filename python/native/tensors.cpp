// DLPack, both ways.
#include <algorithm>
#include <array>

#include "bindings.h"

namespace shoal::python {
namespace {

constexpr nb::dlpack::dtype dlpack_type(nb::dlpack::dtype_code code, uint8_t bits) {
  return {static_cast<uint8_t>(code), bits, 1};
}

constexpr auto kDlpackTypes = std::to_array<std::pair<DType, nb::dlpack::dtype>>({
    {DType::f32, dlpack_type(nb::dlpack::dtype_code::Float, 32)},
    {DType::f16, dlpack_type(nb::dlpack::dtype_code::Float, 16)},
    {DType::bf16, dlpack_type(nb::dlpack::dtype_code::Bfloat, 16)},
    {DType::i32, dlpack_type(nb::dlpack::dtype_code::Int, 32)},
});

// An object with the DLPack methods and the buffer protocol, which keeps the view alive.
nb::object exported(nb::pointer_and_handle<TensorView> view) {
  const HostTensor& values = view.p->values;
  const std::vector<size_t> shape(values.shape.begin(), values.shape.end());
  const nb::dlpack::dtype dtype =
      std::ranges::find(kDlpackTypes, values.dtype, [](const auto& entry) { return entry.first; })->second;
  const nb::ndarray<nb::array_api> array(const_cast<char*>(values.bytes.data()), shape.size(), shape.data(),
                                         view.h, nullptr, dtype, nb::device::cpu::value);
  if (view.p->is_writable) return nb::cast(array);
  return nb::cast(nb::ndarray<nb::array_api, nb::ro>(array.data(), shape.size(), shape.data(), view.h,
                                                     nullptr, dtype, nb::device::cpu::value));
}

}  // namespace

HostTensor borrowed(const ForeignArray& array) {
  for (const auto& [ours, theirs] : kDlpackTypes) {
    if (theirs != array.dtype()) continue;
    return {ours, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
            std::string_view(static_cast<const char*>(array.data()), array.nbytes()),
            std::make_shared<ForeignArray>(array)};
  }
  fail_input(
      "an array must be float32, bfloat16, float16 or int32, and this one has {}-bit {}", array.dtype().bits,
      array.dtype().code == static_cast<uint8_t>(nb::dlpack::dtype_code::Float) ? "floats" : "elements");
}

void bind_tensors(nb::module_& module) {
  using Self = nb::pointer_and_handle<TensorView>;
  nb::class_<TensorView>(module, "Tensor",
                         "Memory of shoal's, which torch.from_dlpack, jax.numpy.from_dlpack and "
                         "numpy.from_dlpack view without a copy. It lasts as long as any view does.")
      .def_prop_ro("shape", [](const TensorView& view) { return nb::tuple(nb::cast(view.values.shape)); })
      .def_prop_ro("dtype",
                   [](const TensorView& view) {
                     return view.values.dtype == DType::i32 ? "int32" : torch_name_of(view.values.dtype);
                   })
      .def("__dlpack__",
           [](Self self, const nb::kwargs& options) { return exported(self).attr("__dlpack__")(**options); })
      .def("__dlpack_device__", [](const TensorView&) { return nb::make_tuple(nb::device::cpu::value, 0); })
      .def("__array__",
           [](Self self, const nb::args& dtype, const nb::kwargs& options) {
             const nb::module_ numpy = nb::module_::import_("numpy");
             return numpy.attr("asarray")(numpy.attr("from_dlpack")(self.h), *dtype, **options);
           })
      .def("__repr__", [](const TensorView& view) {
        return fmt::format("Tensor({}, {})", name_of(view.values.dtype), to_string(view.values.shape));
      });
}

}  // namespace shoal::python
