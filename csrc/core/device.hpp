// What a back end provides. The bindings are linked with either cpu/ or cuda/.
#pragma once

#include "core/jobs.hpp"

namespace fastchan {

// The caller's side of one call. Either method may throw, which ends the job.
class Caller {
 public:
  virtual ~Caller() = default;
  // Called now and then during a long job, on the calling thread.
  virtual void poll(double share_done) = 0;
  // Device memory, aligned to 256 bytes, that lasts until the call returns.
  virtual char* allocate(Index bytes) = 0;

  std::uintptr_t stream = 0;  // a cudaStream_t
};

#define FASTCHAN_DECLARE(Job) void execute(const Job& job, Caller& caller);
FASTCHAN_ITEM_JOBS(FASTCHAN_DECLARE)
FASTCHAN_DECLARE(Bounds)
FASTCHAN_DECLARE(Quantize)
FASTCHAN_DECLARE(SortKeys)
#undef FASTCHAN_DECLARE

}  // namespace fastchan
