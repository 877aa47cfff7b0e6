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

constexpr int kAnchorTaps = 32;  // a drop's 24 taps at most, padded

// In a drop, the taps change with the user and along its track: they are drawn at anchors, and each fades into the
// next. `anchors` [item, time] says whose are in use. Where `weights` [item, time, 2] gives the next anchor's any
// weight, they follow from tap kAnchorTaps on. `num_taps` is [anchor], and `delays_s` [anchor, kAnchorTaps].
struct Track {
  Optional<const std::int32_t> anchors;
  Optional<const float> weights;
  Optional<const std::int32_t> num_taps;
  Optional<const double> delays_s;

  FASTCHAN_FIELDS(Track, anchors, weights, num_taps, delays_s)
  FASTCHAN_INLINE bool given() const { return anchors.given(); }
  void hold(Needs& needs, Index moments) const {
    needs.that(num_taps.given() == given() && delays_s.given() == given(), "a track is whole");
    needs.length(anchors, moments);
    needs.length(weights, 2 * moments);
    needs.at_least(num_taps, 0);
    needs.length(delays_s, num_taps.size * kAnchorTaps);
  }
};

// Complex tap gains [item, time, link, tap], with link = tx * num_rx + rx and taps padded to `tap_stride`.
struct Gains {
  View<float> data;
  Index num_times;
  int num_tx, num_rx, num_taps, tap_stride;
  Track track;

  FASTCHAN_FIELDS(Gains, data, num_times, num_tx, num_rx, num_taps, tap_stride, track)
  void check(Needs& needs) const {
    needs.that(tap_stride >= num_taps && tap_stride % kPadding == 0, "tap_stride is num_taps, padded");
    needs.that(!track.given() || tap_stride == kAnchorTaps * (track.weights.given() ? 2 : 1), "the anchors' taps fit");
  }
  FASTCHAN_INLINE Index links() const { return Index{num_tx} * num_rx; }
  void hold(Needs& needs, Index count) const {
    needs.length(data, 2 * count * num_times * links() * tap_stride);
    track.hold(needs, count * num_times);
  }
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
// `amplitudes` is [2, tap_stride]: Rayleigh, then line of sight. It and `shifts_hz` [tx, time] may be empty.
// The gains are those at `centre_hz` from the carrier, plus any shift.
struct TapGains {
  Draws draws;
  bool one_trajectory;
  PerRow times;
  Optional<const float> time_root;
  bool root_per_row;
  Optional<const float> link_root;
  PerRow amplitudes;
  double los_doppler_hz;
  bool random_los_phase;
  PerRow delays_s;
  double centre_hz;
  PerRow shifts_hz;
  Gains gains;

  FASTCHAN_FIELDS(TapGains, draws, one_trajectory, times, time_root, root_per_row, link_root, amplitudes,
                  los_doppler_hz, random_los_phase, delays_s, centre_hz, shifts_hz, gains)
  void check(Needs& needs) const {
    gains.hold(needs, draws.count, times);
    needs.that(!time_root.given() || gains.num_times <= kMaxDrawnTimes, "at most four times are drawn together");
    needs.at_least(time_root, (root_per_row ? draws.count : 1) * gains.num_times * gains.num_times);
    needs.length(link_root, 2 * gains.links() * gains.links());
    amplitudes.holds(needs, draws.count, Index{2} * gains.tap_stride);
    needs.that(delays_s.data.given() != gains.track.given(), "either delays or a track are given");
    delays_s.holds(needs, draws.count, gains.tap_stride);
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

// Complex `data` [row, rx, tx, time, column], of whose `num_times` the gains' start at `first_time`.
struct Lines {
  View<float> data;
  Index first_time, num_times, num_columns;

  FASTCHAN_FIELDS(Lines, data, first_time, num_times, num_columns)
  void hold(Needs& needs, Index count, const Gains& gains) const {
    needs.that(first_time + gains.num_times <= num_times, "the gains' times fit the output's");
    needs.at_least(data, 2 * count * gains.links() * num_times * num_columns);
  }
};

// Writes the draws' rows of `out`, which is zero beside the taps. On a track, an
// anchor's taps start at its entry of `columns` [anchor].
struct CopyGains {
  Draws draws;
  Gains gains;
  Optional<const Index> columns;
  Lines out;

  FASTCHAN_FIELDS(CopyGains, draws, gains, columns, out)
  void check(Needs& needs) const {
    gains.hold(needs, draws.count);
    needs.that(columns.given() == gains.track.given(), "a track has columns");
    needs.length(columns, gains.track.num_taps.size);
    out.hold(needs, draws.count, gains);
  }
};

// Sums the taps over subcarriers and adds the receiver. If those lie alike on both sides of the frequency at which
// the gains are given, the job `is_mirrored`: the sums of the first half then serve the second too, which runs
// backwards in the tables. `steering` is [block, tap, 2, 16], in blocks of 16 summed subcarriers, and `frequencies_hz`
// [half, block, 16]. An impairments row is gain, timing (s), frequency offset (Hz), then each antenna's phase in turns;
// it and `noise_std` may be empty. The noise goes by an element's indices, or else by 64-bit names: `time_names`
// [time], and `frequency_names` [word, half, block, 16].
struct Response {
  Draws draws;
  PerRow times;
  Gains gains;
  Optional<const float> steering;
  View<const float> frequencies_hz;
  bool is_mirrored;
  PerRow shifts_hz;
  PerRow impairments;
  PerRow noise_std;
  Optional<const Index> time_names;
  Optional<const std::uint32_t> frequency_names;
  Lines out;

  FASTCHAN_FIELDS(Response, draws, times, gains, steering, frequencies_hz, is_mirrored, shifts_hz, impairments,
                  noise_std, time_names, frequency_names, out)
  FASTCHAN_INLINE Index num_summed() const { return is_mirrored ? (out.num_columns + 1) / 2 : out.num_columns; }
  FASTCHAN_INLINE Index table_width() const { return round_up(num_summed(), kPadding); }
  void check(Needs& needs) const {
    gains.hold(needs, draws.count, times);
    needs.length(frequencies_hz, (is_mirrored ? 2 : 1) * table_width());
    needs.length(steering, 2 * table_width() * gains.num_taps);
    shifts_hz.holds(needs, draws.count, gains.num_tx * gains.num_times);
    impairments.holds(needs, draws.count, 3 + gains.num_rx);
    noise_std.holds(needs, draws.count, 1);
    needs.that(time_names.given() == frequency_names.given(), "both axes have names, or neither");
    needs.length(time_names, gains.num_times);
    needs.length(frequency_names, 2 * frequencies_hz.size);
    out.hold(needs, draws.count, gains);
  }
};

// The same when the rows' delays differ, so that `response.steering` does not apply. They are those of the gains'
// track, or else `delays_s`.
struct ScaledResponse {
  Response response;
  PerRow delays_s;
  View<const double> offsets_hz;  // of the summed subcarriers, from where the gains are given

  FASTCHAN_FIELDS(ScaledResponse, response, delays_s, offsets_hz)
  void check(Needs& needs) const {
    needs.length(offsets_hz, response.table_width());
    needs.that(delays_s.data.given() != response.gains.track.given(), "either delays or a track are given");
    delays_s.holds(needs, response.draws.count, response.gains.tap_stride);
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
