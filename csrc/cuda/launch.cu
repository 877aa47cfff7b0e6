// Runs each job's items, one a thread.
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>

#include "cuda/thrust.cuh"
#include "kernels/all.hpp"

namespace fastchan {
namespace gpu {

template <class Job>
struct RunItem {
  Job job;
  Index first;
  char* scratch;
  Index scratch_bytes;

  FASTCHAN_INLINE void operator()(Index thread) const {
    const Index member = thread % kInterleave;
    run(job, first + thread, Scratch{scratch + (thread - member) * scratch_bytes, static_cast<int>(member)});
  }
};

constexpr Index kSmallScratch = Index{1} << 17;  // not worth asking the driver about
constexpr Index kChunksBetweenPolls = 64;

template <class Job>
void launch(const Job& job, Caller& caller) {
  const Plan work = plan(job);
  if (work.items == 0) return;
  Index chunk = round_up(work.items, kInterleave);
  if (chunk * work.scratch_bytes > kSmallScratch) {
    chunk = lesser(chunk, greater(scratch_budget() / (work.scratch_bytes * kInterleave), Index{1}) * kInterleave);
  }
  char* scratch = caller.allocate(greater(chunk * work.scratch_bytes, Index{1}));
  for (Index first = 0; first < work.items; first += chunk) {
    if (first / chunk % kChunksBetweenPolls == kChunksBetweenPolls - 1) {
      wait(caller);
      caller.poll(static_cast<double>(first) / static_cast<double>(work.items));
    }
    thrust::for_each_n(policy(caller), thrust::counting_iterator<Index>(0), lesser(chunk, work.items - first),
                       RunItem<Job>{job, first, scratch, work.scratch_bytes});
  }
}

}  // namespace gpu

#define FASTCHAN_DEFINE(Job) \
  void execute(const Job& job, Caller& caller) { gpu::launch(job, caller); }
FASTCHAN_ITEM_JOBS(FASTCHAN_DEFINE)

}  // namespace fastchan
