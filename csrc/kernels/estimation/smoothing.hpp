// Estimates that were smoothed over tones keep their noise only at the delays that the filter passes. Those just before
// the first path are among them, and hold no signal.
#pragma once

#include "kernels/estimation/noise_floor.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// The bins just before the paths.
struct Shelf {
  Index first, count;

  FASTCHAN_INLINE explicit Shelf(const Spectrum& spectrum)
      : first(spectrum.peak), count(greater(spectrum.size / 32, Index{3})) {
    for (Index bin = spectrum.peak; bin >= spectrum.peak - spectrum.size / 8; --bin)
      first = spectrum.at(bin) > 0.1F * spectrum.bins[spectrum.peak] ? bin : first;
    first -= 2 + count;
  }
};

// Over `count` bins from `first` on, round the circle.
template <class Bins>
FASTCHAN_INLINE float mean_over(Bins bins, Index size, Index first, Index count) {
  float sum = 0;
  for (Index i = 0; i < count; ++i) sum += bins[wrapped(wrapped(first, size) + i, size)];
  return sum / static_cast<float>(count);
}

FASTCHAN_INLINE float far_from_paths(const Spectrum& spectrum) {
  return mean_over(spectrum.bins, spectrum.size, spectrum.peak + 3 * spectrum.size / 8, spectrum.size / 4);
}

// Whether the noise on the shelf stands clearly above that far from the paths. `steps` is the spectrum of the
// differences between symbols, which shows that it is noise; with one symbol, it is the spectrum itself.
template <class Bins>
FASTCHAN_INLINE bool is_smoothed(const Spectrum& spectrum, Bins steps, FloorShape shape, float looks) {
  const Index size = spectrum.size;
  if (shape == kWhite || size < 48) return false;
  const Shelf shelf(spectrum);
  const float beside = lesser(mean_over(spectrum.bins, size, shelf.first, shelf.count),
                              mean_over(steps, size, shelf.first, shelf.count));
  const float chance = quantile(looks * static_cast<float>(shelf.count) / 2, 2);
  return beside > 1.5F * chance * far_from_paths(spectrum) + kArtefacts / 4 * spectrum.bins[spectrum.peak];
}

}  // namespace fastchan::FASTCHAN_LEVEL
