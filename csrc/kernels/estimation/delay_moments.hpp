// The mean and variance of the delays of the paths that stand above a spectrum's floor, and how well they are known.
#pragma once

#include "kernels/estimation/noise_floor.hpp"

namespace fastchan::FASTCHAN_LEVEL {

constexpr float kUnknownFloor = 3e-3F;  // of the strongest bin: the cut-off for paths where the noise is not white

inline Plan plan(const DelayMoments& job) {
  return {job.count, 4 * Spectrum::floats(job.grid.size), 300 + 3 * job.grid.size};
}

FASTCHAN_INLINE void run(const DelayMoments& job, Index item, Scratch scratch) {
  Spectrum spectrum = Spectrum::take(scratch, job.grid.size);
  spectrum.read(job.spectra + item * job.grid.size);
  const auto size = static_cast<float>(job.grid.size), given = static_cast<float>(greater(job.looks[item], 1.0));
  const float looks = looks_shown(spectrum, given), unit = 1 / spectrum.bins[spectrum.peak];
  const Floor found = find_floor(spectrum, looks);
  const bool is_white = found.shape == kWhite;
  const float limit = is_white ? spectrum.path_limit(found.level, looks) : kUnknownFloor / unit;
  const float level = found.level * unit, removed = is_white ? level : 0;
  // Paths are taken to lie from 0.3 of the span before the strongest to 0.7 after.
  const auto each_path = [&](auto visit) {
    for (Index i = 0; i < job.grid.size; i += kLanes) {
      const Floats offset = spectrum.offsets(i, spectrum.peak) / size;
      const auto is_path = lanes_at(spectrum.near, i) > limit && places_from(i) < size;
      visit(is_path ? splat(1) : Floats{},
            (is_path ? lanes_at(spectrum.bins, i) : Floats{}) * unit - (is_path ? splat(removed) : Floats{}),
            offset < -0.3F ? offset + 1.0F : offset);
    }
  };
  Floats bins{}, powers{}, moments{}, squares{};
  each_path([&](Floats is_path, Floats power, Floats delay) {
    bins += is_path;
    powers += power;
    moments += power * delay;
    squares += power * delay * delay;
  });
  const float signal = lane_sum(powers), mean = lane_sum(moments) / signal,
              variance = lane_sum(squares) / signal - mean * mean;
  Floats chance{}, leverages{}, round{};
  each_path([&](Floats is_path, Floats power, Floats delay) {
    const Floats lever = (delay - mean) * (delay - mean) - variance;
    chance += is_path * lever * lever * (2.0F * greater(power, -power) + level);
    round += delay > 0.55F || delay < -0.12F - 3 / size ? power * (delay - mean) * (delay - mean) : Floats{};
    leverages += is_path * lever * lever;
  });
  const float spread = variance - job.blur;
  float error = __builtin_sqrtf(level * lane_sum(chance) / looks);
  error += job.repeated_noise * level * __builtin_sqrtf(lane_sum(leverages));
  error += 0.5F * job.blur * level;  // the taper's skirts, as far as the noise hides them
  // A path may hide just under the limit, four spreads away.
  error += 4 * level * (1 / __builtin_sqrtf(looks) + 2 / looks) * greater(job.least_hidden, 16 * spread);
  // Paths so late or so early have come round the circle, or are a faint ripple of interference.
  const bool wraps = lane_sum(round) > 0.1F * variance * signal;
  const bool has_room = size - lane_sum(bins) >= greater(kLeastRoom * size, 8.0F);
  const Pointer<double> out = job.out + 4 * item;
  out[0] =
      is_white && (looks >= lesser(given, kRippleLooks) || is_wide_floor(job.grid, found)) ? found.level : kNotANumber;
  out[1] = signal > 0 ? static_cast<float>(spectrum.peak) / size + mean : 0;
  out[2] = signal > 0 && (is_white || has_room) && !wraps ? spread : kNotANumber;
  out[3] = error / signal;
}

}  // namespace fastchan::FASTCHAN_LEVEL
