// The exponential correlations of two lists of points. One row an item, and one column a lane.
#pragma once

#include "core/elementary.hpp"
#include "core/scratch.hpp"
#include "jobs/kriging.hpp"

namespace fastchan::FASTCHAN_LEVEL {

inline Plan plan(const Correlate& job) { return {job.count, 0, 10 + job.width / 2}; }

FASTCHAN_INLINE void run(const Correlate& job, Index row, Scratch /*unused*/) {
  const Index padded = round_up(job.width, kPadding);
  Pointer<float> out = job.out + row * job.width;
  for (Index column = 0; column < job.width; column += kLanes) {
    Floats squared{};
    FASTCHAN_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const Floats apart = to_floats(load<Doubles>(job.columns + axis * padded + column) - job.rows[3 * row + axis]);
      squared += apart * apart;
    }
    const Floats found = decay(root(squared));
    if (column + kLanes <= job.width) {
      store(out + column, found);
    } else {
      for (int lane = 0; lane < job.width - column; ++lane) out[column + lane] = get(found, lane);
    }
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
