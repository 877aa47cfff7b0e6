// Looking positions up in a database's layers.
#pragma once

#include "core/atomic.hpp"
#include "core/runs.hpp"
#include "core/scratch.hpp"
#include "kernels/quantize.hpp"

namespace fastchan::FASTCHAN_LEVEL {

inline Plan plan(const BestServer& job) { return plan_runs(job.count, 4 + job.num_layers); }

FASTCHAN_INLINE void run(const BestServer& job, Index item, Scratch /*unused*/) {
  const Index first = item * kRun, size = lesser(Index{kRun}, job.count - first);
  const double* xy = job.xy + 2 * first;
  for (Index i = 0; i < size; ++i) {
    if (!within(xy[2 * i] - xy[2 * i + 1], 1e300)) atomic_min(job.bad_row, first + i);
    job.value[first + i] = job.std[first + i] = bit_cast<float>(0x7fc00000U);
    job.best[first + i] = -1;
  }
  for (Index layer = 0; layer < job.num_layers; ++layer) {
    const double* fields = job.layers + 6 * layer;
    const Grid grid{fields[0], fields[1], fields[2], static_cast<Index>(fields[3]), static_cast<Index>(fields[4])};
    const float* cells = job.cells + 2 * static_cast<Index>(fields[5]);
    std::int32_t places[kRun] = {};
    for (Index i = 0; i < size; ++i) places[i] = cell_of(grid, xy[2 * i], xy[2 * i + 1]);
    for (Index i = 0; i < size; ++i) {
      if (places[i] < 0) continue;
      const float* cell = cells + 2 * Index{places[i]};
      // The comparison is false both for a stronger level and for the first known one.
      if (cell[0] <= job.value[first + i] || !within(cell[0], kInfinity)) continue;
      job.value[first + i] = cell[0];
      job.std[first + i] = cell[1];
      job.best[first + i] = layer;
    }
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
