// The jobs that synthesise channels.
#pragma once

#include "core/job.hpp"

namespace fastchan {

constexpr int kMaxDrawnTimes = 4;

// Which draws to make: item i is row rows[i] (or i) of the call, and draws for slot first_slot + row.
struct Draws {
  std::uint64_t key;
  Index first_slot;
  Optional<const Index> rows;
  Index count;

  FASTCHAN_FIELDS(Draws, key, first_slot, rows, count)
  void check(Needs& needs) const { needs.length(rows, count); }
};

// A table with a row per row of the call; with a step of 0 they share one.
struct PerRow {
  Optional<const double> data;
  Index step;

  FASTCHAN_FIELDS(PerRow, data, step)
  void holds(Needs& needs, Index rows, Index width) const {
    needs.that(step == 0 || step == width, "a table's step is 0 or the width of its rows");
    needs.at_least(data, step == 0 ? width : rows * width);
  }
};

// Complex tap gains [item, time, link, tap], with link = tx * num_rx + rx and taps padded to `tap_stride`.
struct Gains {
  View<float> data;
  Index num_times;
  int num_tx, num_rx, num_taps, tap_stride;

  FASTCHAN_FIELDS(Gains, data, num_times, num_tx, num_rx, num_taps, tap_stride)
  void check(Needs& needs) const {
    needs.that(tap_stride >= num_taps && tap_stride % kPadding == 0, "tap_stride is num_taps, padded");
  }
  FASTCHAN_INLINE Index links() const { return Index{num_tx} * num_rx; }
  void hold(Needs& needs, Index count) const { needs.length(data, 2 * count * num_times * links() * tap_stride); }
  void hold(Needs& needs, Index count, const PerRow& times) const {
    hold(needs, count);
    needs.that(times.data.given(), "times are given");
    times.holds(needs, count, num_times);
  }
};

// The raw generator on `counters` [count, 4], for known-answer tests.
struct PhiloxWords {
  std::uint64_t key;
  View<const std::uint32_t> counters;
  Index count;
  View<std::uint32_t> out;

  FASTCHAN_FIELDS(PhiloxWords, key, counters, count, out)
  void check(Needs& needs) const {
    needs.length(counters, 4 * count);
    needs.length(out, 4 * count);
  }
};

// out[item, column] is uniform within +-limits[column].
struct DrawImpairments {
  Draws draws;
  View<const double> limits;
  int columns;
  View<double> out;

  FASTCHAN_FIELDS(DrawImpairments, draws, limits, columns, out)
  void check(Needs& needs) const {
    needs.length(limits, columns);
    needs.length(out, draws.count * columns);
  }
};

// Uncorrelated unit-power fading. With `one_trajectory`, items are stretches of realisation 0.
struct Sinusoids {
  Draws draws;
  bool one_trajectory;
  PerRow times;
  double doppler_hz;
  Gains gains;

  FASTCHAN_FIELDS(Sinusoids, draws, one_trajectory, times, doppler_hz, gains)
  void check(Needs& needs) const { gains.hold(needs, draws.count, times); }
};

// Turns uncorrelated fading into the channel's tap gains. With `time_root` [time, time], or one for each row,
// the fading is drawn here, Gaussian; without, it is already in `gains`. `link_root` [link, link] is complex.
// `amplitudes` is [2, tap_stride]: Rayleigh, then line of sight. `shifts_hz` [tx, time] may be empty.
struct TapGains {
  Draws draws;
  bool one_trajectory;
  PerRow times;
  Optional<const float> time_root;
  bool root_per_row;
  Optional<const float> link_root;
  View<const float> amplitudes;
  double los_doppler_hz;
  bool random_los_phase;
  View<const double> delays_s;
  PerRow shifts_hz;
  Gains gains;

  FASTCHAN_FIELDS(TapGains, draws, one_trajectory, times, time_root, root_per_row, link_root, amplitudes,
                  los_doppler_hz, random_los_phase, delays_s, shifts_hz, gains)
  void check(Needs& needs) const {
    gains.hold(needs, draws.count, times);
    needs.that(!time_root.given() || gains.num_times <= kMaxDrawnTimes, "at most four times are drawn together");
    needs.at_least(time_root, (root_per_row ? draws.count : 1) * gains.num_times * gains.num_times);
    needs.length(link_root, 2 * gains.links() * gains.links());
    needs.length(amplitudes, Index{2} * gains.tap_stride);
    needs.length(delays_s, gains.tap_stride);
    shifts_hz.holds(needs, draws.count, gains.num_tx * gains.num_times);
  }
};

// Correlates one side's antennas in place, by the complex matrix `factor` [antenna, rank] times `projection`
// [rank, antenna]. Without a projection the factor is square.
struct MixAntennas {
  Index count;
  Gains gains;
  bool along_tx;
  View<const float> factor;
  Optional<const float> projection;
  Index rank;

  FASTCHAN_FIELDS(MixAntennas, count, gains, along_tx, factor, projection, rank)
  FASTCHAN_INLINE Index antennas() const { return along_tx ? gains.num_tx : gains.num_rx; }
  void check(Needs& needs) const {
    gains.hold(needs, count);
    needs.that(projection.given() ? rank <= antennas() : rank == antennas(), "the rank fits the antennas");
    needs.length(factor, 2 * antennas() * rank);
    needs.length(projection, 2 * antennas() * rank);
  }
};

// Writes the draws' rows of complex `out` [row, rx, tx, time, width], which is zero past the last tap.
struct CopyGains {
  Draws draws;
  Gains gains;
  Index width;
  View<float> out;

  FASTCHAN_FIELDS(CopyGains, draws, gains, width, out)
  void check(Needs& needs) const {
    gains.hold(needs, draws.count);
    needs.that(width >= gains.num_taps, "the taps fit the width");
    needs.at_least(out, 2 * draws.count * gains.links() * gains.num_times * width);
  }
};

// Sums the taps over subcarriers and adds the receiver. `steering` is [block, tap, 2, 16] and
// `frequencies_hz` [block, 16], in blocks of 16 subcarriers. An impairments row is gain, timing (s),
// frequency offset (Hz), then each antenna's phase in turns; it and `noise_std` may be empty.
// The noise goes by an element's indices, or else by 64-bit names: `time_names` [time], and `frequency_names`
// [2, padded subcarrier] in halves. `out` is complex [row, rx, tx, time, subcarrier].
struct Response {
  Draws draws;
  PerRow times;
  Gains gains;
  View<const float> steering;
  View<const float> frequencies_hz;
  Index num_subcarriers;
  PerRow shifts_hz;
  PerRow impairments;
  PerRow noise_std;
  Optional<const Index> time_names;
  Optional<const std::uint32_t> frequency_names;
  View<float> out;

  FASTCHAN_FIELDS(Response, draws, times, gains, steering, frequencies_hz, num_subcarriers, shifts_hz, impairments,
                  noise_std, time_names, frequency_names, out)
  void check(Needs& needs) const {
    gains.hold(needs, draws.count, times);
    needs.length(frequencies_hz, round_up(num_subcarriers, kPadding));
    needs.length(steering, 2 * frequencies_hz.size * gains.num_taps);
    shifts_hz.holds(needs, draws.count, gains.num_tx * gains.num_times);
    impairments.holds(needs, draws.count, 3 + gains.num_rx);
    noise_std.holds(needs, draws.count, 1);
    needs.that(time_names.given() == frequency_names.given(), "both axes have names, or neither");
    needs.length(time_names, gains.num_times);
    needs.length(frequency_names, 2 * frequencies_hz.size);
    needs.at_least(out, 2 * draws.count * gains.links() * gains.num_times * num_subcarriers);
  }
};

// The same when each row multiplies the delays by a scale of its own, so that `response.steering` does not apply.
struct ScaledResponse {
  Response response;
  View<const double> delays_s;
  View<const double> frequencies_hz;
  PerRow scales;

  FASTCHAN_FIELDS(ScaledResponse, response, delays_s, frequencies_hz, scales)
  void check(Needs& needs) const {
    needs.length(delays_s, response.gains.tap_stride);
    needs.length(frequencies_hz, response.frequencies_hz.size);
    needs.that(scales.data.given(), "scales are given");
    scales.holds(needs, response.draws.count, 1);
  }
};

constexpr int kRaysPerCluster = 20;
// A cluster's directions at one end: each azimuth with each zenith, and then the direct path's.
constexpr int kDirections = kRaysPerCluster * kRaysPerCluster + 1;
// Of a direction: its y and z in the array's frame, then the zenith and azimuth fields of two slants.
constexpr int kDirectionValues = 6;

// The rays of a clustered delay line, whose clusters are the taps. `values` is [item, ray, value, tap]: y and z at the
// base station, the same at the user, and then the complex gain of each pair of slants, with the user's running
// fastest. `cosines` [item, ray, tap] are of the angle to the direction of travel. A 21st ray is the direct path.
struct Rays {
  View<float> values;
  View<double> cosines;
  int num_rays, base_slants, user_slants, num_taps, tap_stride;

  FASTCHAN_FIELDS(Rays, values, cosines, num_rays, base_slants, user_slants, num_taps, tap_stride)
  FASTCHAN_INLINE Index num_values() const { return 4 + 2 * base_slants * user_slants; }
  void hold(Needs& needs, Index count) const {
    needs.that(num_rays == kRaysPerCluster || num_rays == kRaysPerCluster + 1, "a cluster has 20 or 21 rays");
    needs.that(base_slants <= 2 && user_slants <= 2, "an array has at most two slants");
    needs.that(tap_stride >= num_taps && tap_stride % kPadding == 0, "tap_stride is num_taps, padded");
    needs.length(values, count * num_rays * num_values() * tap_stride);
    needs.length(cosines, count * num_rays * tap_stride);
  }
};

// Couples the rays' angles and draws their phases (TR 38.901 7.5, steps 8 to 10). `base` and `user` are
// [tap, direction, value], and `user_directions` [tap, direction, 3] unit vectors, as is `travel`; without that, each
// item draws a horizontal one. `amplitudes` is [2, tap_stride]: of a scattered ray, then of the direct path.
struct DrawRays {
  Draws draws;
  View<const float> base;
  View<const float> user;
  View<const double> user_directions;
  Optional<const double> travel;
  View<const float> amplitudes;
  double cross_amplitude;  // between polarisations
  Rays rays;

  FASTCHAN_FIELDS(DrawRays, draws, base, user, user_directions, travel, amplitudes, cross_amplitude, rays)
  void check(Needs& needs) const {
    rays.hold(needs, draws.count);
    needs.length(base, Index{rays.num_taps} * kDirections * kDirectionValues);
    needs.length(user, base.size);
    needs.length(user_directions, Index{rays.num_taps} * kDirections * 3);
    needs.length(travel, 3);
    needs.length(amplitudes, Index{2} * rays.tap_stride);
  }
};

// Each cluster's gain, as the sum of its rays (step 11). `places` [link, 4] are y and z of the link's two antennas in
// wavelengths, in the order of the rays' values, and `slant_pairs` [link] says which of a ray's gains it takes.
struct SumRays {
  Draws draws;
  bool one_trajectory;  // then all items share one set of rays
  PerRow times;
  double doppler_hz;
  Rays rays;
  View<const float> places;
  View<const std::int32_t> slant_pairs;
  Gains gains;

  FASTCHAN_FIELDS(SumRays, draws, one_trajectory, times, doppler_hz, rays, places, slant_pairs, gains)
  void check(Needs& needs) const {
    gains.hold(needs, draws.count, times);
    rays.hold(needs, one_trajectory ? 1 : draws.count);
    needs.that(rays.num_taps == gains.num_taps, "the clusters are the taps");
    needs.length(places, 4 * gains.links());
    needs.length(slant_pairs, gains.links());
  }
};

// A filter that changes linearly between knots, which lie at the multiples of `knot_step` samples, over `num_samples`
// outputs from sample `first_sample` on. Each run of `hold` samples takes the filter at its middle, which halves a
// CPU's work if `hold` fills vectors. `taps` is complex [item, rx, tx, knot, lag], from the knot at or before the first
// sample. For output i, a lag reads place i + offsets[lag] of the input's window; no offset exceeds `reach`.
struct MovingFilter {
  View<const float> taps;
  View<const std::int32_t> offsets;
  Index num_tx, num_rx, num_lags, reach, knot_step, hold, first_sample, num_samples;

  FASTCHAN_FIELDS(MovingFilter, taps, offsets, num_tx, num_rx, num_lags, reach, knot_step, hold, first_sample,
                  num_samples)
  FASTCHAN_INLINE Index num_places() const { return num_samples + reach + kPadding; }
  FASTCHAN_INLINE Index num_knots() const { return ceil_div(first_sample % knot_step + num_samples, knot_step) + 1; }
  void holds(Needs& needs, Index count) const {
    needs.that(knot_step > 0 && (knot_step & (knot_step - 1)) == 0, "knot_step is a power of two");
    needs.that(hold > 0 && knot_step % hold == 0, "hold divides knot_step");
    needs.length(taps, 2 * count * num_rx * num_tx * num_knots() * num_lags);
    needs.length(offsets, num_lags);
  }
};

// Complex `window` [item, tx, place] through the filter, to column `first_column` of complex `out` [item, rx, column].
struct Propagate {
  Draws draws;
  View<const float> window;
  MovingFilter filter;
  PerRow noise_std;
  View<float> out;
  Index first_column, num_columns;

  FASTCHAN_FIELDS(Propagate, draws, window, filter, noise_std, out, first_column, num_columns)
  void check(Needs& needs) const {
    filter.holds(needs, draws.count);
    needs.that(first_column + filter.num_samples <= num_columns, "the samples fit the output's columns");
    needs.length(window, 2 * draws.count * filter.num_tx * filter.num_places());
    noise_std.holds(needs, draws.count, 1);
    needs.length(out, 2 * draws.count * filter.num_rx * num_columns);
  }
};

// Its adjoint, from complex `received` [item, rx, sample], with 16 zeros at each end, to `window`.
struct PropagateBack {
  Index count;
  View<const float> received;
  MovingFilter filter;
  View<float> window;

  FASTCHAN_FIELDS(PropagateBack, count, received, filter, window)
  FASTCHAN_INLINE Index num_columns() const { return filter.num_samples + Index{2} * kPadding; }
  void check(Needs& needs) const {
    filter.holds(needs, count);
    needs.length(received, 2 * count * filter.num_rx * num_columns());
    needs.length(window, 2 * count * filter.num_tx * filter.num_places());
  }
};

}  // namespace fastchan
