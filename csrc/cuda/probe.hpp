// What CUDA this machine has.
#pragma once

namespace fastchan {

// Versions are 1000 * major + 10 * minor; the driver's is 0 where there is none.
struct CudaState {
  int runtime, driver, gpus;
};

CudaState probe();

}  // namespace fastchan
