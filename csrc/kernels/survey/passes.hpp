// How many passes go by a place, one place a lane.
#pragma once

#include "core/elementary.hpp"
#include "jobs/survey.hpp"
#include "kernels/spatial/search.hpp"

namespace fastchan::FASTCHAN_LEVEL {

inline Plan plan(const CountPasses& job) {
  Plan own = plan_search(job.targets, job.k);
  own.scratch_bytes += job.k * Index{sizeof(Ints)};
  return own;
}

FASTCHAN_INLINE void run(const CountPasses& job, Index item, Scratch scratch) {
  const Packet packet = load_packet(job.targets, item);
  const Slice<Doubles> best = search(job.tree, packet.x, packet.y, job.k, scratch);
  const Slice<Ints> passes = scratch.take<Ints>(job.k);
  for (int i = 0; i < job.k; ++i) {
    for (int lane = 0; lane < kLanes; ++lane) set(passes[i], lane, job.passes[key_index(best[i], lane)]);
  }
  const Floats nearest = to_floats(key_distance(best[0]) / job.reach);
  Floats number{}, others{};
  for (int i = 0; i < job.k; ++i) {
    const Floats distance = to_floats(key_distance(best[i]) / job.reach);
    Floats is_new = splat(1);
    for (int j = 0; j < i; ++j) is_new = passes[j] == passes[i] ? Floats{} : is_new;
    number += is_new * decay(distance * distance);
    if (i > 0) others += distance <= nearest + 1.0F ? is_new : Floats{};
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    job.number[packet.slot[lane]] = get(number, lane);
    job.alone[packet.slot[lane]] = get(passes[0], lane) >= 0 && get(others, lane) == 0;
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
