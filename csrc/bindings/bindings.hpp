// The Python face that the CPU and CUDA modules share.
#pragma once

#include <pybind11/pybind11.h>

namespace fastchan {

// The address of a C-ordered array on the module's device; each module defines it.
void* array_address(pybind11::handle array, std::size_t item_size);

// Adds a function per job. Each takes a host (see _backend.py), then the job's fields in order.
void bind_jobs(pybind11::module_& module);

}  // namespace fastchan
