// Each cluster's gain (TR 38.901 7.5, step 11), one cluster a lane. The sum over its rays is a matrix product, of
// their phases on links with their phases at times.
#pragma once

#include "kernels/phy/rays.hpp"

namespace fastchan::FASTCHAN_LEVEL {

constexpr Index kRayTimesPerItem = kLanes == 1 ? 8 : 16;
constexpr Index kRayLinksPerItem = kLanes == 1 ? 16 : 64;
constexpr int kRayTimesAtOnce = kLanes == 16 || kLanes == 1 ? 4 : 2;

inline Plan plan(const SumRays& job) {
  const Gains& gains = job.gains;
  const Index times = lesser(gains.num_times, Index{kRayTimesPerItem});
  const Index links = lesser(gains.links(), Index{kRayLinksPerItem});
  const Index tiles = ceil_div(gains.num_times, kRayTimesPerItem) * ceil_div(gains.links(), kRayLinksPerItem);
  return {job.draws.count * tiles * ceil_div(gains.num_taps, kLanes),
          (2 + times) * job.rays.num_rays * Index{sizeof(Complex)}, 80 * (times + links) + 12 * times * links};
}

// For `kTimes` times and two links. `on_links` is [ray, 2] and `at_times` [time, ray].
template <int kTimes>
FASTCHAN_INLINE void sum_rays(const SumRays& job, Slice<Complex> on_links, Slice<Complex> at_times, Pointer<float> out,
                              bool is_single) {
  const Index rays = job.rays.num_rays, link_step = Index{2} * job.gains.tap_stride;
  Complex sums[kTimes][2] = {};
  for (Index ray = 0; ray < rays; ++ray) {
    const Complex links[2] = {on_links[2 * ray], on_links[2 * ray + 1]};
    FASTCHAN_UNROLL
    for (int t = 0; t < kTimes; ++t) {
      const Complex turn = at_times[t * rays + ray];
      FASTCHAN_UNROLL
      for (int a = 0; a < 2; ++a) add_product(sums[t][a], links[a], turn.re, turn.im);
    }
  }
  FASTCHAN_UNROLL
  for (int t = 0; t < kTimes; ++t) {
    Pointer<float> place = out + t * job.gains.links() * link_step;
    store_pairs(place, sums[t][0].re, sums[t][0].im);
    if (!is_single) store_pairs(place + link_step, sums[t][1].re, sums[t][1].im);
  }
}

FASTCHAN_INLINE Complex ray_on_link(const SumRays& job, Pointer<const float> values, Index link) {
  const Index stride = job.rays.tap_stride;
  Floats turns{};
  FASTCHAN_UNROLL
  for (int i = 0; i < 4; ++i) turns = load<Floats>(values + i * stride) * job.places[4 * link + i] + turns;
  Pointer<const float> gain = values + (4 + 2 * job.slant_pairs[link]) * stride;
  return phasor(turns) * Complex{load<Floats>(gain), load<Floats>(gain + stride)};
}

// A vector of taps of one item, over times that share a set of rays.
struct RayStretch {
  Index item, first_time, num_times, first_link, end_link, first_tap;
  Index set, own_tap;  // where its rays are
  bool is_next;        // whether they are those of the anchor that fades in
};

FASTCHAN_INLINE void turn_rays(const SumRays& job, const RayStretch& own, Index time, Slice<Complex> out) {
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
      out[ray] = phasor(to_floats(part_turn(range - root(square)))) * splat(weight * weight);
    } else {
      out[ray] = phasor(to_floats(part_turn(cosines * moved))) * splat(weight);
    }
  }
}

FASTCHAN_INLINE void sum_stretch(const SumRays& job, const RayStretch& own, Slice<Complex> on_links,
                                 Slice<Complex> at_times) {
  const Index rays = job.rays.num_rays;
  for (Index t = 0; t < own.num_times; ++t) turn_rays(job, own, own.first_time + t, at_times + t * rays);
  for (Index link = own.first_link; link < own.end_link; link += 2) {
    const bool is_single = link + 1 == own.end_link;
    for (Index ray = 0; ray < rays; ++ray) {
      Pointer<const float> values = values_of(job.rays, own.set, ray, own.own_tap);
      on_links[2 * ray] = ray_on_link(job, values, link);
      on_links[2 * ray + 1] = is_single ? Complex{} : ray_on_link(job, values, link + 1);
    }
    for (Index t = 0; t < own.num_times;) {
      Pointer<float> out = taps_of(job.gains, own.item, own.first_time + t, link) + 2 * own.first_tap;
      if (t + kRayTimesAtOnce <= own.num_times) {
        sum_rays<kRayTimesAtOnce>(job, on_links, at_times + t * rays, out, is_single);
        t += kRayTimesAtOnce;
      } else {
        sum_rays<1>(job, on_links, at_times + t * rays, out, is_single);
        ++t;
      }
    }
  }
}

FASTCHAN_INLINE void clear_stretch(const Gains& gains, const RayStretch& own) {
  for (Index time = own.first_time; time < own.first_time + own.num_times; ++time) {
    for (Index link = own.first_link; link < own.end_link; ++link) {
      store_pairs(taps_of(gains, own.item, time, link) + 2 * own.first_tap, Floats{}, Floats{});
    }
  }
}

FASTCHAN_INLINE void run(const SumRays& job, Index item, Scratch scratch) {
  const Gains& gains = job.gains;
  const Index first_tap = peel(item, ceil_div(gains.num_taps, kLanes)) * kLanes;
  const Index first_link = peel(item, ceil_div(gains.links(), kRayLinksPerItem)) * kRayLinksPerItem;
  Index time = peel(item, ceil_div(gains.num_times, kRayTimesPerItem)) * kRayTimesPerItem;
  const Index end_link = lesser(first_link + kRayLinksPerItem, gains.links());
  const Index end_time = lesser(time + kRayTimesPerItem, gains.num_times);
  const bool is_next = gains.track.given() && first_tap >= kAnchorTaps;
  const Index own_tap = first_tap - (is_next ? kAnchorTaps : 0), rays = job.rays.num_rays;

  const Slice<Complex> on_links = scratch.take<Complex>(2 * rays);
  const Slice<Complex> at_times = scratch.take<Complex>(lesser(gains.num_times, Index{kRayTimesPerItem}) * rays);
  while (time < end_time) {
    const Index end = end_of_stretch(gains, item, time, end_time);
    const LiveTaps live = live_taps(gains, item, time);
    const Index set = gains.track.given() ? live.anchor + (is_next ? 1 : 0) : (job.rays.count == 1 ? 0 : item);
    const RayStretch own{item, time, end - time, first_link, end_link, first_tap, set, own_tap, is_next};
    if (own_tap < (is_next ? live.next : live.first)) {
      sum_stretch(job, own, on_links, at_times);
    } else if (first_tap < live.end()) {
      clear_stretch(gains, own);
    }
    time = end;
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
