// How well each Doppler explains a channel's correlation over time, one Doppler a lane.
#pragma once

#include "core/elementary.hpp"
#include "core/scratch.hpp"
#include "jobs/estimation.hpp"

namespace fastchan::FASTCHAN_LEVEL {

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
