// Each cluster's gain (TR 38.901 7.5, step 11), one cluster a lane. The sum over its rays is a matrix product, of
// their phases at the antennas' places with their phases at times.
#pragma once

#include "kernels/phy/rays.hpp"

namespace fastchan::FASTCHAN_LEVEL {

constexpr Index kRayTimesPerItem = kLanes == 1 ? 8 : 16;
constexpr Index kRayPlacesPerItem = kLanes == 1 ? 2 : 32;
constexpr int kRayPlacesAtOnce = kLanes == 16 ? 4 : 2;  // each takes four registers

inline Plan plan(const SumRays& job) {
  const Gains& gains = job.gains;
  const Index times = lesser(gains.num_times, Index{kRayTimesPerItem});
  const Index places = lesser(job.num_places(), Index{kRayPlacesPerItem});
  const Index tiles = ceil_div(gains.num_times, kRayTimesPerItem) * ceil_div(job.num_places(), kRayPlacesPerItem);
  return {job.draws.count * tiles * ceil_div(gains.num_taps, kLanes),
          (kRayPlacesAtOnce + times) * job.rays.num_rays * Index{sizeof(Complex)},
          80 * (times + places) + 15 * times * places * job.slant_pairs()};
}

// A vector of taps of one item, over times that share a set of rays.
struct RayStretch {
  Index item, first_time, num_times, first_place, end_place, first_tap;
  Index set, own_tap;  // where its rays are
  bool is_next;        // whether they are those of the anchor that fades in
};

FASTCHAN_INLINE void turn_rays(const SumRays& job, const RayStretch& own, Index time, Doubles shift,
                               Slice<Complex> out) {
  const Track& track = job.gains.track;
  const double moved =
      job.doppler_hz * at(job.times, row_of(job.draws, own.item))[time] - (own.is_next ? job.anchor_step : 0);
  const float weight =
      track.weights.given() ? track.weights[2 * (own.item * job.gains.num_times + time) + (own.is_next ? 1 : 0)] : 1;
  for (Index ray = 0; ray < job.rays.num_rays; ++ray) {
    const auto cosines = load<Doubles>(cosines_of(job.rays, own.set, ray, own.own_tap));
    if (ray == kRaysPerCluster && track.given()) {
      // Both anchors' direct paths are the same wave, so they add in amplitude.
      const double range = job.ranges[own.set];
      const Doubles square = greater(range * range + moved * (moved - 2 * range * cosines), Doubles(0.0));
      out[ray] = phasor(to_floats(part_turn(range - root(square) + shift))) * splat(weight * weight);
    } else {
      out[ray] = phasor(to_floats(part_turn(cosines * moved + shift))) * splat(weight);
    }
  }
}

// The links of `kPlaces` places and their opposites. `at_places` is [ray, place] and `at_times` [time, ray].
template <int kPlaces>
FASTCHAN_INLINE void sum_places(const SumRays& job, const RayStretch& own, Index first_place, Slice<Complex> at_places,
                                Slice<Complex> at_times) {
  const Index rays = job.rays.num_rays, stride = job.rays.tap_stride, ray_step = job.rays.num_values() * stride;
  const Index pairs = job.slant_pairs();
  Pointer<const float> values = values_of(job.rays, own.set, 0, own.own_tap);
  for (Index ray = 0; ray < rays; ++ray) {
    FASTCHAN_UNROLL
    for (int p = 0; p < kPlaces; ++p) {
      Floats turns{};
      FASTCHAN_UNROLL
      for (int i = 0; i < 4; ++i) {
        turns = load<Floats>(values + ray * ray_step + i * stride) * job.places[4 * (first_place + p) + i] + turns;
      }
      at_places[ray * kPlaces + p] = phasor(turns);
    }
  }
  for (Index t = 0; t < own.num_times; ++t) {
    Pointer<float> out = taps_of(job.gains, own.item, own.first_time + t, 0) + 2 * own.first_tap;
    for (Index pair = 0; pair < pairs; ++pair) {
      const auto taps_at = [&](int i) {
        return out + Index{2} * job.links[2 * ((first_place + i / 2) * pairs + pair) + i % 2] * job.gains.tap_stride;
      };
      FASTCHAN_UNROLL
      for (int i = 0; i < 2 * kPlaces; ++i) prefetch_taps(taps_at(i), kLanes);
      MirroredSum sums[kPlaces] = {};
      for (Index ray = 0; ray < rays; ++ray) {
        Pointer<const float> gain = values + ray * ray_step + (4 + 2 * pair) * stride;
        const Complex turned = at_times[t * rays + ray] * Complex{load<Floats>(gain), load<Floats>(gain + stride)};
        FASTCHAN_UNROLL
        for (int p = 0; p < kPlaces; ++p) sums[p].add(at_places[ray * kPlaces + p], turned.re, turned.im);
      }
      FASTCHAN_UNROLL
      for (int i = 0; i < 2 * kPlaces; ++i) {
        const Complex sum = sums[i / 2].total(i % 2 == 1);
        store_pairs(taps_at(i), sum.re, sum.im);
      }
    }
  }
}

FASTCHAN_INLINE void sum_stretch(const SumRays& job, const RayStretch& own, Doubles shift, Slice<Complex> at_places,
                                 Slice<Complex> at_times) {
  for (Index t = 0; t < own.num_times; ++t) {
    turn_rays(job, own, own.first_time + t, shift, at_times + t * job.rays.num_rays);
  }
  Index place = own.first_place;
  for (; place + kRayPlacesAtOnce <= own.end_place; place += kRayPlacesAtOnce) {
    sum_places<kRayPlacesAtOnce>(job, own, place, at_places, at_times);
  }
  if (kRayPlacesAtOnce > 2 && place + 2 <= own.end_place) {
    sum_places<2>(job, own, place, at_places, at_times);
    place += 2;
  }
  if (place < own.end_place) sum_places<1>(job, own, place, at_places, at_times);
}

FASTCHAN_INLINE void clear_stretch(const SumRays& job, const RayStretch& own) {
  for (Index time = own.first_time; time < own.first_time + own.num_times; ++time) {
    for (Index i = 2 * own.first_place * job.slant_pairs(); i < 2 * own.end_place * job.slant_pairs(); ++i) {
      store_pairs(taps_of(job.gains, own.item, time, job.links[i]) + 2 * own.first_tap, Floats{}, Floats{});
    }
  }
}

FASTCHAN_INLINE void run(const SumRays& job, Index item, Scratch scratch) {
  const Gains& gains = job.gains;
  const Index first_tap = peel(item, ceil_div(gains.num_taps, kLanes)) * kLanes;
  const Index first_place = peel(item, ceil_div(job.num_places(), kRayPlacesPerItem)) * kRayPlacesPerItem;
  Index time = peel(item, ceil_div(gains.num_times, kRayTimesPerItem)) * kRayTimesPerItem;
  const Index end_place = lesser(first_place + kRayPlacesPerItem, job.num_places());
  const Index end_time = lesser(time + kRayTimesPerItem, gains.num_times);
  const bool is_next = gains.track.given() && first_tap >= kAnchorTaps;
  const Index own_tap = first_tap - (is_next ? kAnchorTaps : 0), rays = job.rays.num_rays;

  const Slice<Complex> at_places = scratch.take<Complex>(kRayPlacesAtOnce * rays);
  const Slice<Complex> at_times = scratch.take<Complex>(lesser(gains.num_times, Index{kRayTimesPerItem}) * rays);
  while (time < end_time) {
    const Index end = end_of_stretch(gains, item, time, end_time);
    const LiveTaps live = live_taps(gains, item, time);
    const Index set = gains.track.given() ? live.anchor + (is_next ? 1 : 0) : (job.rays.count == 1 ? 0 : item);
    const RayStretch own{item, time, end - time, first_place, end_place, first_tap, set, own_tap, is_next};
    if (own_tap < (is_next ? live.next : live.first)) {
      Pointer<const double> delays_s = delays_of(gains, live, job.delays_s, row_of(job.draws, item));
      sum_stretch(job, own, load<Doubles>(delays_s + first_tap) * -job.centre_hz, at_places, at_times);
    } else if (first_tap < live.end()) {
      clear_stretch(job, own);
    }
    time = end;
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
