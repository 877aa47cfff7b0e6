// A channel's correlation over time, and how well each Doppler explains it.
#pragma once

#include "core/rows.hpp"
#include "jobs/estimation.hpp"

namespace fastchan::FASTCHAN_LEVEL {

inline Plan plan(const RippleSums& job) { return {job.lags, 4 * 6 * job.terms, 12 * job.count * job.terms / kLanes}; }

FASTCHAN_INLINE void run(const RippleSums& job, Index lag, Scratch scratch) {
  constexpr Index kStretch = 256;  // slots that are added in float32, before the totals take them
  const Index terms = job.terms, lags = job.lags;
  const Slice<float> before = scratch.take<float>(3 * terms), since = scratch.take<float>(3 * terms);
  const Pointer<double> totals = job.totals + lag * 3 * terms;
  for (Index first = 0; first < job.count; first += kStretch) {
    for (Index i = 0; i < 3 * terms; ++i) {
      before[i] = static_cast<float>(totals[i]);
      since[i] = 0;
    }
    for (Index slot = first; slot < lesser(first + kStretch, job.count); ++slot) {
      const Index now = job.earlier + slot, then = now - job.gaps[lag];
      const float weight = job.weights[slot * lags + lag], half = weight > 0 ? 0.5F : 0,
                  blur = job.blur[now] + job.blur[then];
      Floats sums[3] = {};
      for (Index i = 0; i < terms; i += kLanes) {
        const auto total = [&](Index row, Floats step) {
          add_at(since, row * terms + i, step);
          return lanes_at(before, row * terms + i) + lanes_at(since, row * terms + i);
        };
        const Floats energy = load<Floats>(job.energy + (now * terms + i));
        const Floats kept = total(0, energy) > job.least[slot] ? splat(1) : Floats{};
        sums[0] += kept;
        sums[1] += kept * total(1, weight * load<Floats>(job.products + ((lag * job.count + slot) * terms + i)));
        sums[2] += kept * total(2, half * (energy + load<Floats>(job.energy + (then * terms + i)) - blur));
      }
      for (Index row = 0; row < 3; ++row) job.out[(row * job.count + slot) * lags + lag] = lane_sum(sums[row]);
    }
    for (Index i = 0; i < 3 * terms; ++i) totals[i] += since[i];
  }
}

inline Plan plan(const DopplerScores& job) { return {job.count, 0, 10 * job.lags * job.dopplers / kLanes}; }

// Correlations near 1 are kept as their distance from 1, which float32 could not recover from them.
FASTCHAN_INLINE void run(const DopplerScores& job, Index item, Scratch /*unused*/) {
  const Pointer<float> scores = job.scores + item * job.dopplers;
  for (Index d = 0; d < job.dopplers; d += kLanes) store(scores + d, Floats{});
  int measured = 0;
  for (Index lag = 0; lag < job.lags; ++lag) {
    const double magnitude = job.magnitude[item * job.lags + lag], error = job.error[item * job.lags + lag];
    if (!within(magnitude, 1e300)) continue;
    ++measured;
    const auto blur = static_cast<float>(error / (1 + error)), sharpness = static_cast<float>(1 / (1 + error));
    const auto seen_deficit = static_cast<float>(1 - magnitude / (1 + error));
    for (Index d = 0; d < job.dopplers; d += kLanes) {
      const Floats deficit = blur + sharpness * load<Floats>(job.deficits + (lag * job.dopplers + d));
      const Floats rest = deficit * (2.0F - deficit), misfit = deficit + (1.0F - deficit) * seen_deficit;
      store(scores + d, load<Floats>(scores + d) + minus_log(rest) - 2.0F * misfit / rest);
    }
  }
  const float share = 1.0F / static_cast<float>(greater(measured, 1));
  for (Index d = 0; d < job.dopplers; d += kLanes) store(scores + d, load<Floats>(scores + d) * share);
}

}  // namespace fastchan::FASTCHAN_LEVEL
