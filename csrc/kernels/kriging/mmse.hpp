// Neighbourhood MMSE: the conditional mean and spread of a target given its neighbours, one target a lane.
#pragma once

#include "kernels/kriging/neighborhood.hpp"
#include "kernels/kriging/shared_mmse.hpp"
#include "kernels/spatial/search.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// Gathers scattered samples; neighbor(i, lane) is a row of the samples, or -1 from the end of a short list on.
template <class Job, class Neighbor>
FASTCHAN_INLINE void gather(const Job& job, const Packet& packet, const Neighborhood& near, Neighbor neighbor) {
  const Samples samples = job.samples;
  const View<const double> xy = samples.xy;
  const int k = job.k;
  for (int lane = 0; lane < kLanes; ++lane) {
    const Index anchor = neighbor(0, lane);
    const double x = xy[2 * anchor], y = xy[2 * anchor + 1];
    near.put(near.order, lane, get(packet.x, lane) - x, get(packet.y, lane) - y, 0, 0);
    for (int i = 0; i < k; ++i) {
      const Index row = neighbor(i, lane);
      if (row < 0) break;
      near.put(i, lane, xy[2 * row] - x, xy[2 * row + 1] - y, samples.values[row],
               noise_of(samples, job.covariance, row));
    }
  }
}

struct FoundNeighbors {
  Slice<Doubles> keys;
  FASTCHAN_INLINE Index operator()(int i, int lane) const { return key_index(keys[i], lane); }
};

inline Plan plan(const MmseSearch& job) {
  const Plan finding = plan_search(job.targets, job.k), solving = Neighborhood::plan(finding.items, job.k);
  return {finding.items, finding.scratch_bytes + solving.scratch_bytes + shared_bytes(job.k),
          finding.item_cost_ns + solving.item_cost_ns};
}

FASTCHAN_INLINE void run(const MmseSearch& job, Index item, Scratch scratch) {
  const Packet packet = load_packet(job.targets, item);
  // Sharing changes the rounding, and a scattered target's result must not depend on the others that were asked for.
  const bool shares = !job.targets.xy.given();
  Candidates candidates{scratch.take<Doubles>(candidates_room(job.k)), candidates_room(job.k)};
  const Slice<Doubles> best = search(job.tree, packet.x, packet.y, job.k, scratch, shares ? &candidates : nullptr);
  const Neighborhood near(scratch, job.k);
  if (shares && estimate_shared(job, packet, candidates, best[job.k - 1], near, scratch)) return;
  gather(job, packet, near, FoundNeighbors{best});
  estimate(near, job.covariance, packet.slot, job.out);
}

struct ListedNeighbors {
  const MmseListed& job;
  const Packet& packet;
  FASTCHAN_INLINE Index operator()(int i, int lane) const { return job.indices[packet.slot[lane] * job.k + i]; }
};

inline Plan plan(const MmseListed& job) { return Neighborhood::plan(ceil_div(job.count, kLanes), job.k); }

FASTCHAN_INLINE void run(const MmseListed& job, Index item, Scratch scratch) {
  const Packet packet = load_packet({{job.target_xy}, {}, job.count, {}}, item);
  const Neighborhood near(scratch, job.k);
  gather(job, packet, near, ListedNeighbors{job, packet});
  estimate(near, job.covariance, packet.slot, job.out);
}

inline Plan plan(const MmseWindow& job) { return Neighborhood::plan(ceil_div(job.count, kLanes), job.k); }

FASTCHAN_INLINE void run(const MmseWindow& job, Index item, Scratch scratch) {
  const Grid& grid = job.grid;
  Neighborhood near(scratch, job.k);
  Index slots[kLanes];
  int most = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    slots[lane] = job.cells[lesser(item * kLanes + lane, job.count - 1)];
    const Index row = slots[lane] / grid.width, column = slots[lane] % grid.width;
    const Index top = lesser(row + job.window, grid.height - 1), right = lesser(column + job.window, grid.width - 1);
    // Collect cell numbers without a branch, in memory that is free until the solve.
    int used = 0;
    const Index bottom = greater(row - job.window, Index{0}), left = greater(column - job.window, Index{0});
    for (Index r = bottom; r <= top; ++r) {
      for (Index c = left; c <= right; ++c) {
        set(near.from_anchor[used], lane, static_cast<float>(r - bottom));
        set(near.matrix.entries[used], lane, static_cast<float>(c - left));
        used += job.values[r * grid.width + c] <= kInfinity ? 1 : 0;
      }
    }
    if (used == 0) continue;
    most = greater(most, used);
    const Index anchor_row = bottom + static_cast<Index>(get(near.from_anchor[0], lane));
    const Index anchor_column = left + static_cast<Index>(get(near.matrix.entries[0], lane));
    for (int i = 0; i < used; ++i) {
      const Index r = bottom + static_cast<Index>(get(near.from_anchor[i], lane));
      const Index c = left + static_cast<Index>(get(near.matrix.entries[i], lane));
      near.put(i, lane, static_cast<double>(c - anchor_column) * grid.resolution,
               static_cast<double>(r - anchor_row) * grid.resolution, job.values[r * grid.width + c],
               job.covariance.noise);
    }
    near.put(near.order, lane, static_cast<double>(column - anchor_column) * grid.resolution,
             static_cast<double>(row - anchor_row) * grid.resolution, 0, 0);
  }
  near.shrink(most);
  estimate(near, job.covariance, slots, job.out);
}

}  // namespace fastchan::FASTCHAN_LEVEL
