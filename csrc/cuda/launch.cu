// Runs each job's items, one a thread.
#include "all_kernels.hpp"
#include "cuda/thrust.cuh"

namespace fastchan {
namespace gpu {

// Shared memory for a thread. It holds the keys of 32 neighbours; on an H100 more cost more in idle warps than it
// saved.
constexpr Index kFastBytes = 256;
constexpr Index kBlockSize = 128;
constexpr Index kLaunchCostNs = Index{1} << 33;  // of a CPU core, and some tens of milliseconds on a GPU
constexpr Index kLaunchesBetweenPolls = 4;

// Each of `threads` takes every so many of the items from `first` to `end`, and reuses its scratch memory for them.
template <class Job>
struct Launch {
  Job job;
  Index first, end, threads;
  char* scratch;
  Index scratch_bytes, fast_bytes;

  // `fast` is the shared memory of the thread's warp.
  FASTCHAN_INLINE void run_thread(Index thread, char* fast) const {
    const auto member = static_cast<int>(thread % kInterleave);
    char* slow = scratch == nullptr ? fast : scratch + (thread - member) * scratch_bytes;  // null: it all fits
    for (Index item = first + thread; item < end; item += threads) {
      run(job, item, Scratch{slow, member, fast, fast_bytes});
#ifdef __CUDA_ARCH__
      __syncwarp();
#endif
    }
  }
};

#ifdef __CUDACC__

// Four blocks a multiprocessor leave a thread 128 registers. A job whose kernel would spill from those says so.
template <class Job, class = void>
constexpr int kLeastBlocks = 4;
template <class Job>
constexpr int kLeastBlocks<Job, std::enable_if_t<Job::kNeedsAllRegisters>> = 1;

template <class Job>
__global__ void __launch_bounds__(kBlockSize, kLeastBlocks<Job>) run_items(const Launch<Job> launch) {
  extern __shared__ __align__(16) char shared[];
  const Index thread = Index{blockIdx.x} * blockDim.x + threadIdx.x;
  launch.run_thread(thread, shared + threadIdx.x / kInterleave * kInterleave * launch.fast_bytes);
}

template <class Job>
Index resident_threads(Index fast_bytes) {
  int device = 0, processors = 0, blocks = 0;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, run_items<Job>, kBlockSize, kBlockSize * fast_bytes));
  return kBlockSize * blocks * processors;
}

template <class Job>
void start(const Launch<Job>& launch, Index block, Caller& caller) {
  run_items<<<launch.threads / block, block, block * launch.fast_bytes, stream_of(caller)>>>(launch);
  check(cudaGetLastError());
}

#else

template <class Job>
Index resident_threads(Index /*fast_bytes*/) {
  return kBlockSize;
}

template <class Job>
void start(const Launch<Job>& launch, Index /*block*/, Caller& caller) {
  char* fast = caller.allocate(kInterleave * launch.fast_bytes);
  for (Index thread = 0; thread < launch.threads; ++thread) launch.run_thread(thread, fast);
}

#endif

template <class Job>
void launch(const Job& job, Caller& caller) {
  const Plan work = plan(job);
  const Index at_once = lesser(work.items, kLaunchCostNs / greater(work.item_cost_ns, Index{1}) + 1);
  if (work.items == 0) return;
  Launch<Job> part{job, 0, 0, lesser(at_once, Index{1} << 30), nullptr, 0, lesser(work.scratch_bytes, kFastBytes)};
  if (work.scratch_bytes > kFastBytes) {
    part.scratch_bytes = work.scratch_bytes;
    part.threads = lesser(work.items, resident_threads<Job>(part.fast_bytes));
    part.threads =
        lesser(part.threads, greater(affordable(part.threads * part.scratch_bytes) / part.scratch_bytes, Index{1}));
  }
  // Few threads go in small blocks, which spread over all multiprocessors.
  const Index block = part.threads < 128 * kBlockSize ? kInterleave : kBlockSize;
  part.threads = round_up(part.threads, block);
  if (part.scratch_bytes > 0) part.scratch = caller.allocate(part.threads * part.scratch_bytes);
  for (Index launches = 1; part.end < work.items; ++launches) {
    if (launches % kLaunchesBetweenPolls == 0) {
      wait(caller);
      caller.poll(static_cast<double>(part.end) / static_cast<double>(work.items));
    }
    part.first = part.end;
    part.end = lesser(part.first + round_up(at_once, part.threads), work.items);
    start(part, block, caller);
  }
}

}  // namespace gpu

#define FASTCHAN_DEFINE(Job) \
  void execute(const Job& job, Caller& caller) { gpu::launch(job, caller); }
FASTCHAN_ITEM_JOBS(FASTCHAN_DEFINE)

}  // namespace fastchan
