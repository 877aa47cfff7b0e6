// Looking positions up in a database's layers. maps/database/atlas.py explains which layers compete.
#pragma once

#include "core/atomic.hpp"
#include "core/runs.hpp"
#include "core/scratch.hpp"
#include "kernels/spatial/quantize.hpp"

namespace fastchan::FASTCHAN_LEVEL {

constexpr float kGapRatio = 1.25F;

inline Plan plan(const BestServer& job) { return plan_runs(job.count, 4 + job.num_layers); }

// The first sweep finds the least gap among the layers that know each position, and the second the strongest
// of those whose gap is not much greater.
template <bool kChoose>
FASTCHAN_INLINE void sweep(const BestServer& job, Index first, Index size, const Box& box, float (&least_gaps)[kRun]) {
  const double* xy = job.xy + 2 * first;
  for (Index layer = 0; layer < job.num_layers; ++layer) {
    const double* fields = job.layers + 7 * layer;
    const Grid grid{fields[0], fields[1], fields[2], static_cast<Index>(fields[3]), static_cast<Index>(fields[4])};
    if (box.x_max < grid.x_min - grid.resolution || box.x_min > grid.x_min + fields[4] * grid.resolution ||
        box.y_max < grid.y_min - grid.resolution || box.y_min > grid.y_min + fields[3] * grid.resolution) {
      continue;
    }
    const float* cells = job.cells + 3 * static_cast<Index>(fields[5]);
    const auto usual_gap = static_cast<float>(fields[6]);
    std::int32_t places[kRun] = {};
    for (Index i = 0; i < size; ++i) places[i] = cell_of(grid, xy[2 * i], xy[2 * i + 1]);
    for (Index i = 0; i < size; ++i) {
      if (places[i] < 0) continue;
      const float* cell = cells + 3 * Index{places[i]};
      if (!within(cell[0], kInfinity)) continue;
      if constexpr (!kChoose) {
        least_gaps[i] = lesser(least_gaps[i], cell[2]);
      } else if (cell[2] - usual_gap <= kGapRatio * least_gaps[i] && !(cell[0] <= job.value[first + i])) {
        job.value[first + i] = cell[0];
        job.std[first + i] = cell[1];
        job.best[first + i] = layer;
      }
    }
  }
}

FASTCHAN_INLINE void run(const BestServer& job, Index item, Scratch /*unused*/) {
  const Index first = item * kRun, size = lesser(Index{kRun}, job.count - first);
  Box box = empty_box();
  for (Index i = first; i < first + size; ++i) {
    const double x = job.xy[2 * i], y = job.xy[2 * i + 1];
    if (!within(x - y, 1e300)) atomic_min(job.bad_row, i);
    box = merge(box, {x, y, x, y});
    job.value[i] = job.std[i] = bit_cast<float>(0x7fc00000U);
    job.best[i] = -1;
  }
  float least_gaps[kRun];
  for (float& gap : least_gaps) gap = 1e30F;
  if (job.num_layers > 1) sweep<false>(job, first, size, box, least_gaps);
  sweep<true>(job, first, size, box, least_gaps);
}

}  // namespace fastchan::FASTCHAN_LEVEL
