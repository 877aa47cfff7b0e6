// The jobs that make channels from clusters of rays (TR 38.901 7.5 and 7.7.1). Angles are in turns, and come in the
// order: azimuth at the base station and at the user, then zenith at the base station and at the user.
#pragma once

#include "jobs/phy.hpp"

namespace fastchan {

constexpr int kRaysPerCluster = 20;
constexpr int kAngles = 4;

// Complex Gaussian fields of unit power over a plane, whose correlation is exp(-distance / scale). Point i reads at
// `places` [point, 2] the fields from `first_field` on, of its own `worlds` and `series`. `scales` and `out` are
// [point, field].
struct SampleFields {
  std::uint64_t key;
  View<const Index> worlds;
  View<const std::int32_t> series;
  View<const double> places;
  View<const double> scales;
  int first_field, num_fields;
  View<float> out;

  FASTCHAN_FIELDS(SampleFields, key, worlds, series, places, scales, first_field, num_fields, out)
  void check(Needs& needs) const {
    needs.at_least(worlds, 0);
    needs.length(series, worlds.size);
    needs.length(places, 2 * worlds.size);
    needs.length(scales, worlds.size * num_fields);
    needs.length(out, 2 * scales.size);
  }
};

// Where a drop's clusters are drawn; a CDL leaves it empty. Anchors with the same `worlds` and `series` read the same
// random fields, at `places` [anchor, 2] in correlation distances. `steps` counts them along a track. `xpr_db`
// [anchor, 2] is the mean and deviation of the ratio between polarisations.
struct Anchors {
  Optional<const Index> worlds;
  Optional<const std::int32_t> series;
  Optional<const Index> steps;
  Optional<const double> places;
  Optional<const double> starts;          // of their tracks, in wavelengths
  Optional<const std::int32_t> num_taps;  // the clusters, and four more for the two that are split
  Optional<const double> xpr_db;
  Optional<std::uint32_t>
      sources;  // [anchor, kAnchorTaps]: each tap's cluster, plus 256 times its part (1 to 3) if split

  FASTCHAN_FIELDS(Anchors, worlds, series, steps, places, starts, num_taps, xpr_db, sources)
  FASTCHAN_INLINE bool given() const { return worlds.given(); }
  void hold(Needs& needs, Index count) const {
    needs.that(series.given() == given() && steps.given() == given() && places.given() == given() &&
                   starts.given() == given() && num_taps.given() == given() && xpr_db.given() == given() &&
                   sources.given() == given(),
               "the anchors are whole");
    needs.length(worlds, count);
    needs.length(series, count);
    needs.length(steps, count);
    needs.length(places, 2 * count);
    needs.length(starts, 2 * count);
    needs.length(num_taps, count);
    needs.length(xpr_db, 2 * count);
    needs.length(sources, count * kAnchorTaps);
  }
};

// The columns of DrawClusters::constants: r_tau, zeta, c_DS, and the scalings C_phi and C_theta without a direct path.
enum ClusterConstant : std::uint8_t {
  kDelayScaling,
  kShadowingDb,
  kClusterSpreadS,
  kAzimuthScaling,
  kZenithScaling,
  kConstants
};

// Steps 5 to 7 of 7.5, and the sub-clusters of step 11, with the taps in order of delay. Each table has a row an
// anchor: `spreads` and `means` of the four angles, `k_db` (NaN without a direct path) and the amplitude `scales`.
// It writes `delays_s` [anchor, tap], the anchors' `sources`, and the `centres` and `amplitudes` that DrawRays takes.
struct DrawClusters {
  std::uint64_t key;
  Index count;
  Anchors anchors;
  View<const double> constants;
  View<const double> delay_spreads_s;
  View<const double> spreads;
  View<const double> means;
  View<const double> k_db;
  View<const double> scales;
  View<double> delays_s;
  View<double> centres;
  View<double> amplitudes;

  FASTCHAN_FIELDS(DrawClusters, key, count, anchors, constants, delay_spreads_s, spreads, means, k_db, scales, delays_s,
                  centres, amplitudes)
  void check(Needs& needs) const {
    needs.that(anchors.given(), "anchors are given");
    anchors.hold(needs, count);
    needs.length(constants, count * kConstants);
    needs.length(delay_spreads_s, count);
    needs.length(spreads, count * kAngles);
    needs.length(means, count * kAngles);
    needs.length(k_db, count);
    needs.length(scales, count);
    needs.length(delays_s, count * kAnchorTaps);
    needs.length(centres, count * kAngles * kAnchorTaps);
    needs.length(amplitudes, count * 2 * kAnchorTaps);
  }
};

// Sets of rays, whose clusters are the taps. `values` is [set, ray, value, tap]: y and z of the direction in the base
// station's frame, the same at the user, and then the complex gain of each pair of slants, with the user's running
// fastest. `cosines` [set, ray, tap] are of the angle to the direction of travel. A 21st ray is the direct path.
struct Rays {
  View<float> values;
  View<double> cosines;
  Index count;
  int num_rays, base_slants, user_slants, num_taps, tap_stride;

  FASTCHAN_FIELDS(Rays, values, cosines, count, num_rays, base_slants, user_slants, num_taps, tap_stride)
  FASTCHAN_INLINE Index num_values() const { return 4 + 2 * base_slants * user_slants; }
  void check(Needs& needs) const {
    needs.that(num_rays == kRaysPerCluster || num_rays == kRaysPerCluster + 1, "a cluster has 20 or 21 rays");
    needs.that(lesser(base_slants, user_slants) >= 1 && greater(base_slants, user_slants) <= 2,
               "an array has one or two slants");
    needs.that(tap_stride >= num_taps && tap_stride % kPadding == 0, "tap_stride is num_taps, padded");
    needs.length(values, count * num_rays * num_values() * tap_stride);
    needs.length(cosines, count * num_rays * tap_stride);
  }
};

// One end's array: its bearing, downtilt and slant [3] for each row, and the slants of its elements [2].
struct Panel {
  PerRow orientations;
  View<const float> slants;
  bool is_directional;

  FASTCHAN_FIELDS(Panel, orientations, slants, is_directional)
  void hold(Needs& needs, Index count) const {
    needs.that(orientations.data.given(), "orientations are given");
    orientations.holds(needs, count, 3);
    needs.length(slants, 2);
  }
};

// Couples the rays' angles, and draws their phases (steps 8 to 10). A ray's angle is its row's `centres` [angle, tap]
// plus its row's `widths` [angle] times `offsets` [21], kept within any `limits` [angle, 2]; a drop
// reflects zeniths instead. `travel` [3] is a unit vector; without it, each item draws a horizontal one. `amplitudes`
// is [2, tap]: of a scattered ray, then of the direct path, whose phase is drawn or else that of its length `ranges`,
// in wavelengths. `powers` [set, tap] takes the mean over links.
struct DrawRays {
  Draws draws;
  Anchors anchors;
  PerRow centres;
  PerRow widths;
  View<const double> offsets;
  PerRow limits;
  Panel base;
  Panel user;
  PerRow travel;
  PerRow amplitudes;
  Optional<const double> ranges;
  double xpr_db;
  Rays rays;
  Optional<float> powers;

  FASTCHAN_FIELDS(DrawRays, draws, anchors, centres, widths, offsets, limits, base, user, travel, amplitudes, ranges,
                  xpr_db, rays, powers)
  void check(Needs& needs) const {
    const Index taps = rays.tap_stride;
    needs.that(rays.count == draws.count, "each item has a set of rays");
    needs.that(centres.data.given() && widths.data.given() && amplitudes.data.given(), "the clusters are given");
    needs.that(!anchors.given() || taps == kAnchorTaps, "the anchors' taps fit");
    anchors.hold(needs, draws.count);
    centres.holds(needs, draws.count, kAngles * taps);
    widths.holds(needs, draws.count, kAngles);
    needs.length(offsets, kRaysPerCluster + 1);
    limits.holds(needs, draws.count, Index{2} * kAngles);
    base.hold(needs, draws.count);
    user.hold(needs, draws.count);
    travel.holds(needs, draws.count, 3);
    amplitudes.holds(needs, draws.count, 2 * taps);
    needs.length(ranges, draws.count);
    needs.length(powers, draws.count * taps);
  }
};

// Each cluster's gain at `centre_hz` from the carrier, as the sum of its rays (step 11). `places` [place, 4] are y and
// z of a position in each array, in wavelengths from its middle and in the order of the rays' values. Arrays are alike
// on both sides of their middles, so only half of the places are given: `links` [place, pair of slants, 2] are those at
// a place and at its opposite. The user has moved `doppler_hz` times `times` wavelengths from where the rays were
// drawn. On a track the next anchor lies `anchor_step` wavelengths on, and the direct path is a spherical wave,
// `ranges` [anchor] wavelengths long. Otherwise each item has a set of rays, or all share one.
struct SumRays {
  Draws draws;
  PerRow times;
  double doppler_hz, anchor_step, centre_hz;
  PerRow delays_s;
  Optional<const double> ranges;
  Rays rays;
  View<const float> places;
  View<const std::int32_t> links;
  Gains gains;

  FASTCHAN_FIELDS(SumRays, draws, times, doppler_hz, anchor_step, centre_hz, delays_s, ranges, rays, places, links,
                  gains)
  FASTCHAN_INLINE Index slant_pairs() const { return Index{rays.base_slants} * rays.user_slants; }
  FASTCHAN_INLINE Index num_places() const { return ceil_div(gains.links(), 2 * slant_pairs()); }
  void check(Needs& needs) const {
    gains.hold(needs, draws.count, times);
    needs.that(ranges.given() == gains.track.given(), "a track has ranges");
    needs.length(ranges, rays.count);
    needs.that(gains.track.given() ? rays.count == gains.track.num_taps.size && rays.tap_stride == kAnchorTaps
                                   : rays.num_taps == gains.num_taps && (rays.count == 1 || rays.count == draws.count),
               "the rays fit the gains");
    needs.that(delays_s.data.given() != gains.track.given(), "either delays or a track are given");
    delays_s.holds(needs, draws.count, gains.tap_stride);
    needs.length(places, 4 * num_places());
    needs.length(links, 2 * num_places() * slant_pairs());
  }
};

}  // namespace fastchan
