#include "cuda/probe.hpp"

#ifdef __CUDACC__
#include <cuda_runtime.h>
#endif

fastchan::CudaState fastchan::probe() {
#ifdef __CUDACC__
  CudaState state{CUDART_VERSION, 0, 0};
  if (cudaDriverGetVersion(&state.driver) != cudaSuccess) state.driver = 0;
  if (cudaGetDeviceCount(&state.gpus) != cudaSuccess) state.gpus = 0;
  return state;
#else
  return {0, 0, 1};  // the host stands in for the one GPU
#endif
}
