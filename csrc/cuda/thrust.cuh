// The little that differs between Thrust's CUDA system and its host system, on which the tests run this code.
#pragma once

#include <thrust/execution_policy.h>

#include <stdexcept>
#include <string>

#include "core/device.hpp"

namespace fastchan {

// Thrust's temporary storage comes from the caller, so that CuPy owns all device memory.
struct CallerAllocator {
  using value_type = char;
  Caller* caller;
  char* allocate(std::ptrdiff_t bytes) const { return caller->allocate(bytes); }
  void deallocate(char* /*block*/, std::size_t /*bytes*/) const {}
};

#ifdef __CUDACC__

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

inline cudaStream_t stream_of(const Caller& caller) { return reinterpret_cast<cudaStream_t>(caller.stream); }

inline auto policy(Caller& caller) { return thrust::cuda::par_nosync(CallerAllocator{&caller}).on(stream_of(caller)); }

inline void wait(const Caller& caller) { check(cudaStreamSynchronize(stream_of(caller))); }

// Enough to occupy the card, and at most half of what is free.
inline Index scratch_budget() {
  std::size_t free_bytes = 0, total_bytes = 0;
  check(cudaMemGetInfo(&free_bytes, &total_bytes));
  return lesser(static_cast<Index>(free_bytes / 2), Index{1} << 29);
}

#else

inline auto policy(Caller& caller) { return thrust::device(CallerAllocator{&caller}); }
inline void wait(const Caller& /*caller*/) {}
inline Index scratch_budget() { return Index{1} << 18; }  // small, so that tests cross chunk boundaries

#endif

}  // namespace fastchan
