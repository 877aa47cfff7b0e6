// The mean of the k nearest samples, uniform or weighted by inverse distance.
#pragma once

#include "jobs/kriging.hpp"
#include "kernels/spatial/search.hpp"

namespace fastchan::FASTCHAN_LEVEL {

inline Plan plan(const KnnSearch& job) { return plan_search(job.targets, job.k); }

FASTCHAN_INLINE void run(const KnnSearch& job, Index item, Scratch scratch) {
  const Packet packet = load_packet(job.targets, item);
  unsigned open = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (job.targets.xy.given() || !within(job.out[packet.slot[lane]], kInfinity)) open |= 1U << lane;
  }
  if (open == 0) return;

  const Slice<Doubles> best = search(job.tree, packet.x, packet.y, job.k, scratch);
  Doubles sum = 0.0, total = 0.0;
  for (int i = 0; i < job.k; ++i) {
    Doubles values = 0.0;
    FASTCHAN_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) set(values, lane, job.values[key_index(best[i], lane)]);
    // A sample at the target weighs 2^100, and so is returned as it is.
    const Doubles weight = job.by_distance ? 1.0 / key_distance(best[i]) : Doubles(1.0);
    sum = sum + weight * values;
    total = total + weight;
  }
  const Doubles mean = sum / total;
  for (int lane = 0; lane < kLanes; ++lane) {
    if ((open >> lane & 1) != 0) job.out[packet.slot[lane]] = get(mean, lane);
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
