// A waveform through a time-varying filter, one output sample a lane.
#pragma once

#include "core/runs.hpp"
#include "kernels/phy/fading.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// An item is a run of samples between two knots, for two receive antennas, which share the input and a Philox block.
FASTCHAN_INLINE Index run_length(const MovingFilter& filter) { return lesser(filter.knot_step, Index{kRun}); }

FASTCHAN_INLINE Index num_runs(const MovingFilter& filter) {
  return ceil_div(filter.first_sample % run_length(filter) + filter.num_samples, run_length(filter));
}

// Whether a held filter serves enough samples to be worth blending from its two knots' beforehand.
FASTCHAN_INLINE bool blends_filters(const MovingFilter& filter) { return kLanes > 1 && filter.hold >= kLanes; }

inline Plan plan(const Propagate& job) {
  const MovingFilter& filter = job.filter;
  const Index products = filter.num_tx * filter.num_lags;
  return {job.draws.count * ceil_div(filter.num_rx, 2) * num_runs(filter),
          blends_filters(filter) ? 4 * products * Index{sizeof(float)} : 0,
          ceil_div(run_length(filter), kLanes) * (20 + 2 * products)};
}

// How far the filter has moved to the next knot, on a vector of samples that starts `since_knot` after the last.
FASTCHAN_INLINE Floats share_at(const MovingFilter& filter, Index since_knot) {
  const auto hold = static_cast<std::int32_t>(filter.hold);
  const Ints held = (lane_numbers() + static_cast<std::int32_t>(since_knot)) & -hold;
  return (to_floats(held) + 0.5F * static_cast<float>(hold - 1)) * (1.0F / static_cast<float>(filter.knot_step));
}

// Complex [rx, tx, knot, lag].
struct Filters {
  Pointer<const float> data;
  Index tx_stride;
};

// The filters of `kAntennas` antennas at `kKnots` knots, on one vector of samples. The samples stay interleaved, with
// separate sums for the filters' real and imaginary parts, so that the inner loop has no shuffles.
template <int kKnots, int kAntennas>
FASTCHAN_INLINE void convolve(const MovingFilter& filter, Pointer<const float> window, Filters filters,
                              Complex (*out)[kAntennas]) {
  const Index knot_stride = 2 * filter.num_lags, tx_stride = filters.tx_stride;
  const Index rx_stride = filter.num_tx * tx_stride;
  Floats sums[kKnots * kAntennas][2][2] = {};  // [filter, its real or imaginary part, half of the samples]
  for (Index tx = 0; tx < filter.num_tx; ++tx) {
    Pointer<const float> samples = window + 2 * tx * filter.num_places();
    FASTCHAN_UNROLL_ON_GPU(4)
    for (Index lag = 0; lag < filter.num_lags; ++lag) {
      Pointer<const float> from = samples + Index{2} * filter.offsets[lag];
      const Floats halves[2] = {load<Floats>(from), load<Floats>(from + kLanes)};
      FASTCHAN_UNROLL
      for (int f = 0; f < kKnots * kAntennas; ++f) {
        float parts[2];
        load_pair(filters.data + f % kAntennas * rx_stride + tx * tx_stride + f / kAntennas * knot_stride + 2 * lag,
                  parts[0], parts[1]);
        FASTCHAN_UNROLL
        for (int i = 0; i < 4; ++i) sums[f][i / 2][i % 2] += halves[i % 2] * parts[i / 2];
      }
    }
  }
  FASTCHAN_UNROLL
  for (int f = 0; f < kKnots * kAntennas; ++f) {
    Complex by_real, by_imaginary;
    deinterleave(sums[f][0][0], sums[f][0][1], by_real.re, by_real.im);
    deinterleave(sums[f][1][0], sums[f][1][1], by_imaginary.re, by_imaginary.im);
    out[f / kAntennas][f % kAntennas] = {by_real.re - by_imaginary.im, by_real.im + by_imaginary.re};
  }
}

// The filter `share` of the way from a knot to the next.
FASTCHAN_INLINE Filters blend(const MovingFilter& filter, Filters knots, Index lines, float share, Pointer<float> out) {
  const Index size = 2 * filter.num_lags;
  for (Index line = 0; line < lines; ++line) {
    Pointer<const float> from = knots.data + line * knots.tx_stride;
    for (Index i = 0; i < size; ++i) out[line * size + i] = (from[size + i] - from[i]) * share + from[i];
  }
  return {out, size};
}

template <int kAntennas>
FASTCHAN_INLINE void propagate(const Propagate& job, Index item, Index first_rx, Index begin, Index end,
                               Scratch scratch) {
  const MovingFilter& filter = job.filter;
  constexpr int kKnotsAtOnce = kLanes == 16 || kLanes == 1 || kAntennas == 1 ? 2 : 1;  // as the registers allow
  const Index row = row_of(job.draws, item), knot = begin / filter.knot_step;
  const Index line = item * filter.num_rx + first_rx, own_knot = knot - filter.first_sample / filter.knot_step;
  const Index tx_stride = 2 * filter.num_knots() * filter.num_lags;
  Pointer<const float> filters = filter.taps + line * filter.num_tx * tx_stride + 2 * own_knot * filter.num_lags;
  const float noise_std = job.noise_std.data.given() ? static_cast<float>(at(job.noise_std, row)[0]) : 0;
  const bool is_blended = blends_filters(filter);
  Pointer<float> room = scratch.take<float>(is_blended ? 4 * filter.num_tx * filter.num_lags : 0).data;
  Filters held{filters, tx_stride};

  for (Index sample = begin, stop = begin; sample < end; sample = lesser(sample + kLanes, stop)) {
    const Index place = sample - filter.first_sample;
    Pointer<const float> window = job.window + 2 * (item * filter.num_tx * filter.num_places() + place);
    const Floats share = share_at(filter, sample - knot * filter.knot_step);
    if (sample == stop) {
      stop = is_blended ? lesser((sample | (filter.hold - 1)) + 1, end) : end;
      if (is_blended) held = blend(filter, {filters, tx_stride}, kAntennas * filter.num_tx, get(share, 0), room);
    }
    Complex ends[2][kAntennas];
    if (is_blended) {
      convolve<1, kAntennas>(filter, window, held, ends);
    } else {
      FASTCHAN_UNROLL
      for (int k = 0; k < 2; k += kKnotsAtOnce) {
        convolve<kKnotsAtOnce, kAntennas>(filter, window, {filters + 2 * k * filter.num_lags, tx_stride}, ends + k);
      }
      FASTCHAN_UNROLL
      for (int a = 0; a < kAntennas; ++a) {
        ends[0][a] = Complex{ends[1][a].re - ends[0][a].re, ends[1][a].im - ends[0][a].im} * share + ends[0][a];
      }
    }
    Block random{};
    if (noise_std > 0) {
      const Index series = (sample >> 32) << 8 | first_rx;
      random = draw(job.draws.key, counters(Purpose::kWaveformNoise, job.draws.first_slot + row, series, sample));
    }
    FASTCHAN_UNROLL
    for (int a = 0; a < kAntennas; ++a) {
      const Complex y = noise_std > 0 ? gaussian(random, a) * splat(noise_std) + ends[0][a] : ends[0][a];
      store_complex(job.out + 2 * ((line + a) * job.num_columns + job.first_column + place), y, stop - sample);
    }
  }
}

FASTCHAN_INLINE void run(const Propagate& job, Index item, Scratch scratch) {
  const MovingFilter& filter = job.filter;
  const Index length = run_length(filter),
              start = (filter.first_sample / length + peel(item, num_runs(filter))) * length;
  const Index first_rx = 2 * peel(item, ceil_div(filter.num_rx, 2));
  const Index begin = greater(start, filter.first_sample),
              end = lesser(start + length, filter.first_sample + filter.num_samples);
  if (first_rx + 1 < filter.num_rx) {
    propagate<2>(job, item, first_rx, begin, end, scratch);
  } else {
    propagate<1>(job, item, first_rx, begin, end, scratch);
  }
}

// An item of the adjoint is one vector of an antenna's window.
inline Plan plan(const PropagateBack& job) {
  const MovingFilter& filter = job.filter;
  return {job.count * filter.num_tx * ceil_div(filter.num_places(), kLanes), 0,
          20 + filter.num_lags * (4 + 3 * filter.num_rx)};
}

// Each lag took these places to other outputs, which may lie between other knots, so no filter is shared among lags.
FASTCHAN_INLINE void run(const PropagateBack& job, Index item, Scratch /*unused*/) {
  const MovingFilter& filter = job.filter;
  const Index place = peel(item, ceil_div(filter.num_places(), kLanes)) * kLanes, tx = peel(item, filter.num_tx);
  const Index step = filter.knot_step, lead = filter.first_sample % step;
  const Index knot_stride = 2 * filter.num_lags, tx_stride = filter.num_knots() * knot_stride;
  Index knot = 0;
  Complex sum{};
  for (Index lag = 0; lag < filter.num_lags; ++lag) {
    const Index output = place - filter.offsets[lag];
    if (output <= -kLanes || output >= filter.num_samples) continue;
    // The lanes' samples that are outputs, counted from the first knot.
    const Index begin = lead + greater(output, Index{0}), end = lead + lesser(output + kLanes, filter.num_samples);
    if (begin < knot * step || begin >= (knot + 1) * step) knot = begin / step;
    for (Index own = knot; own * step < end; ++own) {
      const Floats share = share_at(filter, lead + output - own * step);
      const Floats inside = ((share >= 0.0F) & (share < 1.0F)) ? splat(1) : splat(0);
      Complex part{};
      for (Index rx = 0; rx < filter.num_rx; ++rx) {
        const Index line = item * filter.num_rx + rx;
        Pointer<const float> tap = filter.taps + (line * filter.num_tx + tx) * tx_stride + own * knot_stride + 2 * lag;
        const Complex conjugate{share * (tap[knot_stride] - tap[0]) + tap[0],
                                share * (tap[1] - tap[knot_stride + 1]) - tap[1]};
        part = conjugate * load_complex(job.received + 2 * (line * job.num_columns() + kPadding + output)) + part;
      }
      sum = part * inside + sum;
    }
  }
  store_complex(job.window + 2 * ((item * filter.num_tx + tx) * filter.num_places() + place), sum,
                filter.num_places() - place);
}

}  // namespace fastchan::FASTCHAN_LEVEL
