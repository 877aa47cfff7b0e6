#include <string>

#include "bindings/bindings.hpp"
#include "cuda/probe.hpp"

namespace py = pybind11;

void* fastchan::array_address(py::handle array, std::size_t item_size) {
  if (!py::hasattr(array, "__cuda_array_interface__")) throw py::type_error("expected an array on the GPU");
  if (!array.attr("flags").attr("c_contiguous").cast<bool>() ||
      array.attr("itemsize").cast<std::size_t>() != item_size) {
    throw py::type_error("expected a C-ordered array of the job's type");
  }
  const py::tuple data = array.attr("__cuda_array_interface__")["data"];
  return PyLong_AsVoidPtr(py::int_(data[0]).ptr());
}

PYBIND11_MODULE(FASTCHAN_MODULE, module) {
  fastchan::bind_jobs(module);
  module.def("probe", [] {
    const fastchan::CudaState state = fastchan::probe();
    return py::make_tuple(state.runtime, state.driver, state.gpus);
  });
}
