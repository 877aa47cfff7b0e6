// The floor of a delay spectrum, which is the mean of the bins that hold no path.
#pragma once

#include "core/rows.hpp"
#include "jobs/estimation.hpp"

namespace fastchan::FASTCHAN_LEVEL {

constexpr float kHuge = 3e38F;
constexpr float kLeastNoise = 1e-6F;  // of a slot's power: the taper's leakage and float32 show no less
constexpr float kArtefacts = 2e-5F;   // of a slot's power: what stands less far above the floor is the receiver's doing
constexpr float kRipple = 2;          // a real receiver's floor is flat only to about this factor
constexpr float kMostLooks = 2048;    // more would sharpen the floor's tests past that ripple
constexpr float kRippleLooks = 50;    // a floor that is worth fewer however long it is pooled holds more than noise
constexpr float kLeastRoom = 0.3F;    // the share of the bins that a floor must have to itself
// As normal deviates: a false alarm in 1e5, the lower quartile, and the lowest 5%.
constexpr float kAlarm = 4.265F, kQuartile = -0.674F, kTrough = -1.645F;

// A quantile of the mean of so many exponentials of mean 1, by Wilson and Hilferty.
FASTCHAN_INLINE float quantile(float looks, float deviate) {
  const float variance = 1 / (9 * lesser(looks, kMostLooks)), side = 1 - variance + deviate * __builtin_sqrtf(variance);
  return side * side * side;
}

// What that `share` of `size` values, padded with kHuge, lie under. By bisection on the bits, which order positive
// floats, down to so many of the mantissa's.
FASTCHAN_INLINE float percentile(Slice<float> values, Index size, float share, int bits = 3) {
  std::uint32_t found = 0, bit = 1U << 30;
  for (; bit >= 1U << (23 - bits); bit >>= 1) {
    const Floats trial = splat(bit_cast<float>(found | bit));
    Ints under{};  // whole numbers add with less latency
    for (Index i = 0; i < size; i += kLanes) under += lanes_at(values, i) < trial ? Ints{} + 1 : Ints{};
    if (lane_sum(to_floats(under)) <= share * static_cast<float>(size)) found |= bit;
  }
  return bit_cast<float>(found | bit);
}

FASTCHAN_INLINE Index wrapped(Index bin, Index size) { return bin < 0 ? bin + size : (bin >= size ? bin - size : bin); }

// Power over the circle of delays, with the greatest of each bin and its two neighbours in `near`.
struct Spectrum {
  Slice<float> bins, near;
  Index size, peak;
  float mean;

  static FASTCHAN_INLINE Index floats(Index size) { return 2 * round_up(size, kPadding) + 2 * kPadding; }
  static FASTCHAN_INLINE Spectrum take(Scratch& scratch, Index size) {
    const Slice<float> all = scratch.take<float>(floats(size));
    return {all + kPadding, all + (round_up(size, kPadding) + 2 * kPadding), size, 0, 0};
  }
  FASTCHAN_INLINE float at(Index bin) const { return bins[wrapped(bin, size)]; }
  FASTCHAN_INLINE bool is_path(Index bin, float limit) const { return near[wrapped(bin, size)] > limit; }
  // The shorter way round, with its sign.
  FASTCHAN_INLINE Floats offsets(Index i, Index from) const {
    const auto whole = static_cast<float>(size);
    const Floats offset = places_from(i) - static_cast<float>(from);
    return offset > whole / 2 ? offset - whole : (offset < -whole / 2 ? offset + whole : offset);
  }

  // Once the bins are written.
  FASTCHAN_INLINE void close() {
    const Index padded = round_up(size, kPadding);
    for (Index i = size; i <= padded; ++i) bins[i] = 0;
    Floats sum{}, most{};
    for (Index i = 0; i < size; i += kLanes) {
      sum += lanes_at(bins, i);
      most = greater(most, lanes_at(bins, i));
    }
    mean = lane_sum(sum) / static_cast<float>(size);
    float top = 0;
    for (int lane = 0; lane < kLanes; ++lane) top = greater(top, get(most, lane));
    for (peak = 0; peak + 1 < size && bins[peak] < top;) ++peak;
    bins[-1] = bins[size - 1];
    bins[size] = bins[0];
    for (Index i = 0; i < size; i += kLanes)
      put_at(near, i, greater(greater(lanes_at(bins, i - 1), lanes_at(bins, i + 1)), lanes_at(bins, i)));
    for (Index i = size; i < padded; ++i) near[i] = bins[i] = kHuge;
  }
  template <class From>
  FASTCHAN_INLINE void read(From from) {
    for (Index i = 0; i < size; ++i) bins[i] = from[i];
    close();
  }
  FASTCHAN_INLINE float path_limit(float level, float looks) const {
    return quantile(looks, kAlarm) * level + kArtefacts * mean;
  }
};

enum FloorShape : std::uint8_t { kWhite, kCrowded, kUneven };

struct Floor {
  float level, room;
  FloorShape shape;
};

FASTCHAN_INLINE Floor find_floor(const Spectrum& spectrum, float looks) {
  const auto size = static_cast<float>(spectrum.size);
  const Floats one = splat(1), none{};
  float level = percentile(spectrum.bins, spectrum.size, 0.25F) / quantile(looks, kQuartile);
  for (int round = 0; round < 2; ++round) {
    const float limit = spectrum.path_limit(level, looks);
    Floats sum{}, count{};
    for (Index i = 0; i < spectrum.size; i += kLanes) {
      sum += lanes_at(spectrum.near, i) > limit ? none : lanes_at(spectrum.bins, i);
      count += lanes_at(spectrum.near, i) > limit ? none : one;
    }
    if (const float quiet = lane_sum(count); quiet > 0) level = lane_sum(sum) / quiet;
  }
  // Paths at every delay leave little room. Smoothing leaves troughs, and a floor that falls away from the paths.
  const float ripple = greater(spectrum.path_limit(level, looks), kRipple * level + kArtefacts * spectrum.mean);
  const float trough = quantile(looks, kTrough) / kRipple * level;
  Floats quiet{}, troughs{}, far{}, far_sum{}, near_sum{};
  for (Index i = 0; i < spectrum.size; i += kLanes) {
    const Floats bins = lanes_at(spectrum.bins, i), offset = spectrum.offsets(i, spectrum.peak);
    const Floats is_quiet = lanes_at(spectrum.near, i) > ripple ? none : one;
    const Floats is_far = greater(offset, -offset) > size / 4 ? is_quiet : none;
    quiet += is_quiet;
    far += is_far;
    far_sum += is_far * bins;
    near_sum += (is_quiet - is_far) * bins;
    troughs += bins < trough ? one : none;
  }
  const float room = lane_sum(quiet), far_bins = lane_sum(far), near_bins = room - far_bins;
  // Under the taper about two bins make one look.
  const float chance = 1 + 3 * __builtin_sqrtf(2 * room / (looks * near_bins * far_bins + 1e-9F));
  const bool falls = lane_sum(near_sum) * far_bins > kRipple * chance * lane_sum(far_sum) * near_bins;
  const bool is_flat = !falls && lane_sum(troughs) <= 0.06F * room + 2 / __builtin_sqrtf(lesser(looks, kMostLooks));
  if (room < greater(kLeastRoom * size, 8.0F)) return {level, room, kCrowded};
  return {level, room, is_flat && level > 2 * kLeastNoise * spectrum.mean ? kWhite : kUneven};
}

// Whether a floor takes up more of the delays than the tails of channels could.
FASTCHAN_INLINE bool is_wide_floor(const ToneGrid& grid, const Floor& floor) {
  const auto size = static_cast<float>(grid.size);
  return floor.room > 0.7F * size && size > 3.5F * grid.reach;
}

// How many looks a mean of spectra is worth, at most `looks`. Interference that keeps its sequence leaves a ripple on
// the floor that no pooling removes. It is read from the lowest bins, which no path reaches.
FASTCHAN_INLINE float looks_shown(const Spectrum& spectrum, float looks) {
  if (looks <= 8 || spectrum.size < 32) return looks;
  const float low = percentile(spectrum.bins, spectrum.size, 0.1F, 8),
              high = percentile(spectrum.bins, spectrum.size, 0.35F, 8);
  // The two lie about a standard deviation apart, and twice that is left to chance. Such a ripple has a longer tail
  // than noise of the same scatter.
  const float deviation = 2 * (high - low) / (high + low), scatter = deviation * deviation;
  return scatter * looks > 4 ? greater(1 / (3 * scatter), 2.0F) : looks;
}

}  // namespace fastchan::FASTCHAN_LEVEL
