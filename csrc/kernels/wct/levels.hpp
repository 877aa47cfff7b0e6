// The energy, noise and SNR of a projected piece of a slot.
#pragma once

#include "core/elementary.hpp"
#include "jobs/wct.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// ln(x), to float32's accuracy and within its range.
FASTCHAN_INLINE double log_of(double x) {
  return -get(minus_log(splat(static_cast<float>(lesser(greater(x, 1e-37), 1e37)))), 0);
}

FASTCHAN_INLINE double decibels(double x) { return 4.342944819032518 * log_of(x); }

struct PieceLevels {
  double energy, floor, noise, snr;  // `noise` is one sample's, with its part of the floor

  FASTCHAN_INLINE PieceLevels(const Projected& pieces, Index piece)
      : energy(double{pieces.stats[piece * kSiftStats]} + pieces.stats[piece * kSiftStats + 1] + 1e-60),
        floor(pieces.floor_share * energy),
        noise(double{pieces.stats[piece * kSiftStats + 1]} / pieces.spare + floor / pieces.samples),
        snr(greater(energy / (pieces.samples * noise) - 1, 1.0 / pieces.samples)) {}
};

}  // namespace fastchan::FASTCHAN_LEVEL
