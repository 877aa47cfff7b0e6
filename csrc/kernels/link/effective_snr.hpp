// The flat SNR that carries as much mutual information as a set of resource elements, for each constellation.
#pragma once

#include "core/rows.hpp"
#include "jobs/link.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// The bits that the elements so far fall short by.
struct Shortfall {
  double sums[kOrders] = {}, elements = 0;

  // The first `used` lanes of a linear SINR.
  FASTCHAN_INLINE void add(const Information& table, Floats sinr, Index used) {
    const auto per_neper = static_cast<float>(4.342944819 / table.step_db);
    const auto origin = static_cast<float>(0.5 - table.first_db / table.step_db);
    // A NaN falls to the lower limit, so no value can index outside the table.
    const Floats places = origin - per_neper * minus_log(lesser(greater(sinr, splat(1e-9F)), splat(1e9F)));
    const Floats rows = lesser(greater(places, Floats{}), splat(static_cast<float>(table.rows - 1)));
    const auto count = static_cast<int>(lesser(used, Index{kLanes}));
    for (int lane = 0; lane < count; ++lane) {
      const auto row = static_cast<Index>(get(rows, lane));
      for (int order = 0; order < kOrders; ++order) sums[order] += table.shortfall[row * kOrders + order];
    }
    elements += count;
  }

  // The four searches run side by side and without branches, which hides their loads' latency.
  template <class Out>
  FASTCHAN_INLINE void effective_db(const Information& table, Out out) const {
    Index low[kOrders] = {};
    double means[kOrders];
    for (int order = 0; order < kOrders; ++order) means[order] = sums[order] / elements;
    for (Index left = table.rows - 1; left > 1; left -= left / 2) {
      FASTCHAN_UNROLL
      for (int order = 0; order < kOrders; ++order)
        low[order] +=
            left / 2 * static_cast<Index>(table.shortfall[(low[order] + left / 2) * kOrders + order] >= means[order]);
    }
    for (int order = 0; order < kOrders; ++order) {
      const double above = table.shortfall[low[order] * kOrders + order],
                   below = table.shortfall[(low[order] + 1) * kOrders + order];
      out[order] =
          table.first_db + table.step_db * (static_cast<double>(low[order]) + (above - means[order]) / (above - below));
    }
  }
};

inline Plan plan(const EffectiveSnr& job) { return {job.count, 0, 200 + 2 * job.elements}; }

FASTCHAN_INLINE void run(const EffectiveSnr& job, Index item, Scratch /*unused*/) {
  Shortfall shortfall;
  for (Index first = 0; first < job.elements; first += kLanes) {
    const int used = static_cast<int>(lesser(Index{kLanes}, job.elements - first));
    Floats sinr{};
    for (int lane = 0; lane < used; ++lane) set(sinr, lane, job.sinr[item * job.elements + first + lane]);
    shortfall.add(job.information, sinr, used);
  }
  shortfall.effective_db(job.information, job.out + item * kOrders);
}

}  // namespace fastchan::FASTCHAN_LEVEL
