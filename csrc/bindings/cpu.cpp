#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "bindings/bindings.hpp"
#include "cpu/settings.hpp"

namespace py = pybind11;

void* fastchan::array_address(py::handle array, std::size_t item_size) {
  if (!py::isinstance<py::array>(array)) throw py::type_error("expected a NumPy array");
  const auto view = py::reinterpret_borrow<py::array>(array);
  if ((view.flags() & py::array::c_style) == 0 || static_cast<std::size_t>(view.itemsize()) != item_size) {
    throw py::type_error("expected a C-ordered array of the job's type");
  }
  return const_cast<void*>(view.data());
}

PYBIND11_MODULE(_cpu, module) {
  fastchan::bind_jobs(module);
  module.def("available_levels", fastchan::available_levels);
  module.def("level", fastchan::level);
  module.def("set_level", fastchan::set_level);
  module.def("num_threads", fastchan::num_threads);
  module.def("set_num_threads", fastchan::set_num_threads);
}
