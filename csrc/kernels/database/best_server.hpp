// Looking positions up in tiled maps. maps/database/tile_index.py explains which layers compete.
#pragma once

#include "core/atomic.hpp"
#include "core/runs.hpp"
#include "core/scratch.hpp"
#include "jobs/database.hpp"

namespace fastchan::FASTCHAN_LEVEL {

constexpr float kGapRatio = 1.25F;

inline Plan plan(const BestServer& job) { return plan_runs(job.count, !job.map.owners.given() ? 8 : 40); }

// The directory's row for a tile: its key, then its range of tiles, which is empty if no map has it.
FASTCHAN_INLINE Pointer<const Index> find_tile(const BestServer& job, Index key) {
  auto slot = static_cast<Index>(static_cast<std::uint64_t>(key) * 0x9e3779b97f4a7c15U >> 32);
  while (true) {
    Pointer<const Index> row = job.map.directory + 3 * (slot & (job.map.directory_size - 1));
    if (row[0] == key || row[2] == 0) return row;
    ++slot;
  }
}

// The tile of the strongest layer among those whose gap is not much greater than the least, or -1.
FASTCHAN_INLINE Index strongest_layer(const BestServer& job, Pointer<const float> cells, Index first, Index end) {
  float least_gap = 1e30F, level = -1e30F;
  for (Index tile = first; tile < end; ++tile) {
    Pointer<const float> cell = cells + tile * kTileFloats;
    if (job.support_m[job.map.owners[tile]] >= 0 && within(cell[0], kInfinity)) least_gap = lesser(least_gap, cell[2]);
  }
  Index best = -1;
  for (Index tile = first; tile < end; ++tile) {
    Pointer<const float> cell = cells + tile * kTileFloats;
    const float support = job.support_m[job.map.owners[tile]];
    if (support >= 0 && cell[0] > level && cell[2] - support <= kGapRatio * least_gap) {
      level = cell[0];
      best = tile;
    }
  }
  return best;
}

// Counted from 2^31 cells before the origin, so that it is positive. Positions further off get 0, which no map has.
FASTCHAN_INLINE Index cell_number(double offset, double resolution) {
  const double cells = offset / resolution + 0.5;
  if (!within(cells, 2e9)) return 0;
  const auto whole = static_cast<Index>(cells);
  return whole - (cells < static_cast<double>(whole) ? 1 : 0) + (Index{1} << 31);
}

FASTCHAN_INLINE void run(const BestServer& job, Index item, Scratch /*unused*/) {
  constexpr Index kWithin = (1 << kTileBits) - 1;
  const Index first = item * kRun, size = lesser(Index{kRun}, job.count - first);
  // Finding all cells before reading any lets the reads overlap.
  Index offsets[kRun] = {};
  for (Index i = 0; i < size; ++i) {
    const double x = job.xy[2 * (first + i)], y = job.xy[2 * (first + i) + 1];
    if (!within(x - y, 1e300)) atomic_min(&job.best[job.count], first + i);
    const Index column = cell_number(x - job.map.x_origin, job.map.resolution);
    const Index row = cell_number(y - job.map.y_origin, job.map.resolution);
    Pointer<const Index> found = find_tile(job, (row >> kTileBits) << 32 | column >> kTileBits);
    const Index inside = 4 * ((row & kWithin) << kTileBits | (column & kWithin));
    Index tile = found[2] > 0 ? found[1] : -1;
    if (job.map.owners.given()) tile = strongest_layer(job, job.map.cells + inside, found[1], found[2]);
    offsets[i] = tile < 0 ? -1 : tile * kTileFloats + inside;
  }
  for (Index i = 0; i < size; ++i) {
    if (offsets[i] < 0) {
      job.value[first + i] = job.std[first + i] = bit_cast<float>(0x7fc00000U);
      job.best[first + i] = -1;
      continue;
    }
    Pointer<const float> cell = job.map.cells + offsets[i];
    job.value[first + i] = cell[0];
    job.std[first + i] = cell[1];
    const Index named = cell[2] >= 0 ? static_cast<Index>(cell[2]) : -1;
    job.best[first + i] = !job.map.owners.given() ? named : job.map.owners[offsets[i] / kTileFloats];
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
