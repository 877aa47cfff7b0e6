// The clusters of a drop (TR 38.901 7.5, steps 5 to 7), one cluster a lane. Each random variable is a field (7.6.3.1).
#pragma once

#include "kernels/phy/random_field.hpp"

namespace fastchan::FASTCHAN_LEVEL {

constexpr int kClusterWaves = 8;
constexpr int kFirstClusterField = 64;  // those before are SampleFields'
constexpr int kSplitTaps = 4;           // the two strongest clusters have two more taps each
constexpr float kDroppedBelowDb = -25;

// Each is [cluster], but `turns` and `jitters` are [angle, cluster].
struct ClusterDraws {
  Slice<float> delays, powers, turns, jitters;
};

inline Plan plan(const DrawClusters& job) {
  return {job.count, Index{sizeof(float)} * kAnchorTaps * (3 + 2 * kAngles), 3000};
}

// Delays in units of r_tau times the delay spread, powers in dB, the angles' signs, and normal jitters.
FASTCHAN_INLINE void draw_variables(const DrawClusters& job, Index anchor, Index first, const ClusterDraws& out) {
  const Anchors& anchors = job.anchors;
  const double x = anchors.places[2 * anchor], y = anchors.places[2 * anchor + 1];
  const auto counter = [&](int field) {
    return counters(Purpose::kFields, anchors.worlds[anchor], anchors.series[anchor],
                    kFirstClusterField + field * kAnchorTaps + first);
  };
  Complex fields[4];
  for (int i = 0; i < 4; ++i) {
    // The power of a field is exponential, as a delay is, and decorrelates twice as fast as the field.
    const double rate = i == 0 ? 0.5 : 1;
    fields[i] = field_at<kClusterWaves>(job.key, counter(i), x * rate, y * rate);
  }
  constexpr float kRootTwo = 1.41421356F;
  Pointer<const double> constants = job.constants + anchor * kConstants;
  const Floats delays = power_of(fields[0]);
  put_at(out.delays, first, delays);
  put_at(out.powers, first,
         delays * static_cast<float>(4.342944819 * (1 - constants[kDelayScaling])) +
             fields[1].re * static_cast<float>(kRootTwo * constants[kShadowingDb]));
  Block signs = counter(4);
  signs.word[0] <<= 8;
  signs = draw(job.key, signs);
  FASTCHAN_UNROLL
  for (int angle = 0; angle < kAngles; ++angle) {
    const Complex& pair = fields[2 + angle / 2];
    put_at(out.jitters, angle * kAnchorTaps + first, (angle % 2 == 0 ? pair.re : pair.im) * kRootTwo);
    put_at(out.turns, angle * kAnchorTaps + first, bit_cast<Floats>((signs.word[angle] & 0x80000000U) | 0x3f800000U));
  }
}

// The place of the greatest of `sign` times the values, leaving out place `except`.
FASTCHAN_INLINE Index place_of_most(Slice<float> values, Index size, float sign, Index except = -1) {
  Index best = except == 0 ? 1 : 0;
  for (Index i = best + 1; i < size; ++i) best = i != except && sign * values[i] > sign * values[best] ? i : best;
  return best;
}

// What a direct path changes: equations 7.5-3, 7.5-8, 7.5-10 and 7.5-15.
struct Rician {
  float share = 0, delays = 1, azimuths = 1, zeniths = 1;
};

FASTCHAN_INLINE Rician rician(double k_db) {
  if (!within(k_db, 300)) return {};
  const auto k = static_cast<float>(k_db);
  const float ratio = get(from_db(splat(k)), 0);
  return {ratio / (ratio + 1), 0.7705F + k * (-0.0433F + k * (0.0002F + k * 0.000017F)),
          1.1035F + k * (-0.028F + k * (-0.002F + k * 0.0001F)),
          1.3086F + k * (0.0339F + k * (-0.0077F + k * 0.0002F))};
}

// Equations 7.5-9 and 7.5-14, with sign and jitter, from `fades`: the natural log of the strongest power over each.
FASTCHAN_INLINE void spread_angles(const DrawClusters& job, Index anchor, const Rician& direct, Floats fades,
                                   Index first, const ClusterDraws& drawn) {
  Pointer<const double> constants = job.constants + anchor * kConstants;
  const Floats azimuths = root(fades) * static_cast<float>(2 / (1.4 * constants[kAzimuthScaling] * direct.azimuths));
  const Floats zeniths = fades * static_cast<float>(1 / (constants[kZenithScaling] * direct.zeniths));
  FASTCHAN_UNROLL
  for (int angle = 0; angle < kAngles; ++angle) {
    const Index place = angle * kAnchorTaps + first;
    const Floats unit =
        lanes_at(drawn.turns, place) * (angle < 2 ? azimuths : zeniths) + lanes_at(drawn.jitters, place) * (1.0F / 7);
    put_at(drawn.turns, place, unit * static_cast<float>(job.spreads[anchor * kAngles + angle]));
  }
}

FASTCHAN_INLINE void run(const DrawClusters& job, Index anchor, Scratch scratch) {
  const ClusterDraws drawn{scratch.take<float>(kAnchorTaps), scratch.take<float>(kAnchorTaps),
                           scratch.take<float>(Index{kAngles} * kAnchorTaps),
                           scratch.take<float>(Index{kAngles} * kAnchorTaps)};
  const Slice<float> delays = scratch.take<float>(kAnchorTaps), powers = drawn.powers;
  const Index taps = job.anchors.num_taps[anchor], clusters = taps - kSplitTaps;
  for (Index first = 0; first < clusters; first += kLanes) draw_variables(job, anchor, first, drawn);

  const Index earliest = place_of_most(drawn.delays, clusters, -1), strongest = place_of_most(powers, clusters, 1);
  const Index split[2] = {strongest, place_of_most(powers, clusters, 1, strongest)};
  const float peak_db = powers[strongest];
  for (Index first = 0; first < clusters; first += kLanes) {
    put_at(powers, first, from_db(lesser(greater(lanes_at(powers, first) - peak_db, splat(-200)), splat(0))));
  }
  float total = 0;
  for (Index i = 0; i < clusters; ++i) total += powers[i];

  const Rician direct = rician(job.k_db[anchor]);
  const float scattered = (1 - direct.share) / total;
  const float most = greater(scattered, powers[earliest] * scattered + direct.share);
  for (Index first = 0; first < clusters; first += kLanes) {
    const Floats added = places_from(first) == static_cast<float>(earliest) ? splat(direct.share) : Floats{};
    const Floats ratios = (lanes_at(powers, first) * scattered + added) / most;
    spread_angles(job, anchor, direct, greater(minus_log(ratios), Floats{}), first, drawn);
  }

  Pointer<const double> constants = job.constants + anchor * kConstants;
  const auto unit_s = static_cast<float>(constants[kDelayScaling] * job.delay_spreads_s[anchor] / direct.delays);
  const auto cluster_of = [&](Index tap) { return tap < clusters ? tap : (tap < clusters + 2 ? split[0] : split[1]); };
  const auto lateness = [&](Index tap) { return tap < clusters ? 0 : 1 + (tap - clusters) % 2; };
  for (Index tap = 0; tap < taps; ++tap) {
    delays[tap] = (drawn.delays[cluster_of(tap)] - drawn.delays[earliest]) * unit_s +
                  static_cast<float>(1.28 * constants[kClusterSpreadS] * static_cast<double>(lateness(tap)));
  }

  const float least = get(from_db(splat(kDroppedBelowDb)), 0);
  for (Index tap = 0; tap < kAnchorTaps; ++tap) {
    const bool is_used = tap < taps;
    Index place = is_used ? 0 : tap;
    for (Index other = 0; is_used && other < taps; ++other) {
      place += (other < tap ? delays[other] <= delays[tap] : delays[other] < delays[tap]) ? 1 : 0;
    }
    const Index cluster = is_used ? cluster_of(tap) : earliest;
    const Index part = is_used && (cluster == split[0] || cluster == split[1]) ? 1 + lateness(tap) : 0;
    const float power = is_used && powers[cluster] >= least ? powers[cluster] * scattered / kRaysPerCluster : 0;
    job.anchors.sources[anchor * kAnchorTaps + place] = static_cast<std::uint32_t>(cluster + 256 * part);
    job.delays_s[anchor * kAnchorTaps + place] = is_used ? delays[tap] : 0;
    Pointer<double> amplitudes = job.amplitudes + 2 * anchor * kAnchorTaps + place;
    amplitudes[0] = job.scales[anchor] * __builtin_sqrtf(power);
    amplitudes[kAnchorTaps] = tap == earliest ? job.scales[anchor] * __builtin_sqrtf(direct.share) : 0;
    for (Index angle = 0; angle < kAngles; ++angle) {
      const Slice<float> turns = drawn.turns + angle * kAnchorTaps;
      job.centres[(anchor * kAngles + angle) * kAnchorTaps + place] =
          job.means[anchor * kAngles + angle] + (turns[cluster] - (direct.share > 0 ? turns[earliest] : 0));
    }
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
