// Measures one occasion: which antennas' streams are of use, the power over delay, and the noise of each tone.
#pragma once

#include "kernels/estimation/smoothing.hpp"
#include "kernels/estimation/tone_noise.hpp"

namespace fastchan::FASTCHAN_LEVEL {

constexpr int kPredictionOrder = 8;

// Rows end in a block of zeros, and so does the memory before the first, for loads at a lag.
FASTCHAN_INLINE Index inspected_width(const Findings& found) { return round_up(found.grid.size, kPadding) + kPadding; }

inline Plan plan(const InspectOccasions& job) {
  const Findings& found = job.found;
  const Index width = inspected_width(found);
  return {found.count, 4 * (Spectrum::floats(found.grid.size) + (4 * found.symbols + 5) * width + kPadding),
          500 + found.grid.size * (4 + 2 * found.rows())};
}

// Whether `size` complex numbers are a multiple of the `earlier` ones, to within rounding.
FASTCHAN_INLINE bool is_copy(Pointer<const float> earlier, Pointer<const float> own, Index size) {
  Index first = 0;
  while (first + 1 < size && earlier[2 * first] == 0 && earlier[2 * first + 1] == 0) ++first;
  const double a = earlier[2 * first], b = earlier[2 * first + 1], c = own[2 * first], d = own[2 * first + 1];
  for (Index i = 2 * first; i < 2 * size; i += 2) {
    const double re = own[i] * a - own[i + 1] * b, im = own[i] * b + own[i + 1] * a;
    const double off_re = re - (earlier[i] * c - earlier[i + 1] * d),
                 off_im = im - (earlier[i] * d + earlier[i + 1] * c);
    if (!within(off_re * off_re + off_im * off_im, 1e-12 * (re * re + im * im))) return false;
  }
  return true;
}

FASTCHAN_INLINE bool is_stuck(Pointer<const float> stream, Index size) {
  for (Index i = 2; i < 2 * size; ++i) {
    if (stream[i] != stream[i % 2]) return false;
  }
  return true;
}

// Marks the streams that hold one value, and the copies. Returns how many are left.
FASTCHAN_INLINE Index find_streams(const Findings& found, Index slot) {
  const Index size = found.ports * found.symbols * found.grid.size;
  const Pointer<const float> y = found.y + 2 * slot * found.rx * size;
  const Pointer<std::uint8_t> left_out = found.left_out + slot * found.rx;
  bool any_varies = false;  // or the channel is flat and free of noise
  for (Index rx = 0; rx < found.rx && !any_varies; ++rx) any_varies = !is_stuck(y + 2 * rx * size, size);
  Index used = 0;
  for (Index rx = 0; rx < found.rx; ++rx) {
    const Pointer<const float> own = y + 2 * rx * size;
    if (left_out[rx] == 0 && is_stuck(own, size) && (any_varies || (own[0] == 0 && own[1] == 0)))
      left_out[rx] = kDeadAntenna;
    for (Index other = 0; other < rx && left_out[rx] == 0; ++other) {
      if (left_out[other] == 0 && is_copy(y + 2 * other * size, y + 2 * rx * size, size))
        left_out[rx] = kDuplicateAntenna;
    }
    used += left_out[rx] == 0 ? 1 : 0;
  }
  return used;
}

// The turn of phase that brings row `early` closest to the next.
FASTCHAN_INLINE Complex turn_to_next(const Rows& rows, Index early, Index size) {
  Complex sum{};
  for (Index i = 0; i < size; i += kLanes) sum = rows.lanes(early + 1, i) * conjugate(rows.lanes(early, i)) + sum;
  const double re = lane_sum(sum.re), im = lane_sum(sum.im), length = __builtin_sqrt(re * re + im * im);
  return length > 0 ? Complex{splat(static_cast<float>(re / length)), splat(static_cast<float>(im / length))}
                    : Complex{splat(1), Floats{}};
}

FASTCHAN_INLINE Floats step_power(const Rows& rows, Index early, Index i, Complex turn) {
  return power_of(rows.lanes(early, i) * turn * splat(-1) + rows.lanes(early + 1, i));
}

// The filter that leaves what neighbouring tones cannot predict, by Levinson's recursion.
struct PredictionError {
  float re[kPredictionOrder + 1], im[kPredictionOrder + 1];
  int order;

  FASTCHAN_INLINE explicit PredictionError(const Spectrum& spectrum)
      : re{1}, im{}, order(static_cast<int>(lesser(Index{kPredictionOrder}, spectrum.size / 4))) {
    const auto size = static_cast<float>(spectrum.size);
    Complex sums[kPredictionOrder + 1] = {};
    for (Index i = 0; i < spectrum.size; i += kLanes) {
      const Complex step = phasor(spectrum.offsets(i, 0) * (-1 / size));
      Complex term{places_from(i) < size ? lanes_at(spectrum.bins, i) / spectrum.mean : Floats{}, Floats{}};
      FASTCHAN_UNROLL
      for (Complex& sum : sums) {
        sum = sum + term;
        term = term * step;
      }
    }
    double lag_re[kPredictionOrder + 1], lag_im[kPredictionOrder + 1],
        a_re[kPredictionOrder + 1] = {1}, a_im[kPredictionOrder + 1] = {};
    for (int lag = 0; lag <= order; ++lag) {
      lag_re[lag] = lane_sum(sums[lag].re);
      lag_im[lag] = lane_sum(sums[lag].im);
    }
    double error = lag_re[0] * (1 + kArtefacts);
    for (int m = 1; m <= order && error > 0; ++m) {
      double k_re = 0, k_im = 0;
      for (int j = 0; j < m; ++j) {
        k_re -= a_re[j] * lag_re[m - j] - a_im[j] * lag_im[m - j];
        k_im -= a_re[j] * lag_im[m - j] + a_im[j] * lag_re[m - j];
      }
      k_re /= error;
      k_im /= error;
      for (int j = 0; 2 * j <= m; ++j) {
        const double p = a_re[j], q = a_im[j], r = a_re[m - j], s = a_im[m - j];
        a_re[j] = p + k_re * r + k_im * s;
        a_im[j] = q + k_im * r - k_re * s;
        a_re[m - j] = r + k_re * p + k_im * q;
        a_im[m - j] = s + k_im * p - k_re * q;
      }
      error *= 1 - k_re * k_re - k_im * k_im;
    }
    for (int j = 1; j <= order; ++j) {
      re[j] = static_cast<float>(a_re[j]);
      im[j] = static_cast<float>(a_im[j]);
    }
  }

  FASTCHAN_INLINE void add(const Rows& rows, Index row, Index size, Slice<float> forward, Slice<float> backward) const {
    for (Index i = 0; i < size; i += kLanes) {
      // Separate sums for the taps' real and imaginary parts make eight independent chains.
      Complex up = rows.lanes(row, i), down = up, up_im{}, down_im{};
      FASTCHAN_UNROLL
      for (int j = 1; j <= kPredictionOrder; ++j) {
        const Complex before = rows.lanes(row, i - j), after = rows.lanes(row, i + j);
        up = before * splat(re[j]) + up;
        up_im = before * splat(im[j]) + up_im;
        down = after * splat(re[j]) + down;
        down_im = after * splat(im[j]) + down_im;
      }
      add_at(forward, i, power_of(Complex{up.re - up_im.im, up.im + up_im.re}));
      add_at(backward, i, power_of(Complex{down.re + down_im.im, down.im - down_im.re}));
    }
  }
};

// The noise from the floor over delay and the difference between symbols. Returns whether the floor holds interference.
//
// Paths at every delay raise the first and movement the second, so as a rule the lesser is taken.
FASTCHAN_INLINE bool choose_noise(const Findings& found, Index slot, const Floor& seen) {
  const Pointer<double> levels = found.levels + slot * kColumns;
  const double level = levels[kFloor], between = levels[kBetweenSymbols];
  const auto samples = levels[kLooks] * static_cast<double>(found.symbols * found.grid.size);
  const double chance = 1 + 4 / __builtin_sqrt(samples);
  const bool is_interference = is_wide_floor(found.grid, seen) && level > chance * chance * between;
  // Where the two agree within chance, the lesser would read low.
  const bool agree = greater(level, between) < chance * lesser(level, between);
  const double both = is_interference ? level : (agree ? (level + between) / 2 : lesser(level, between));
  levels[kNoise] = seen.shape == kWhite || is_interference || between == kInfinity ? both : between;
  return is_interference;
}

FASTCHAN_INLINE void run(const InspectOccasions& job, Index slot, Scratch scratch) {
  const Findings& found = job.found;
  const ToneGrid& grid = found.grid;
  const Index size = grid.size, width = inspected_width(found), symbols = found.symbols;
  Spectrum spectrum = Spectrum::take(scratch, size);
  const Slice<float> steps = scratch.take<float>(width), power = scratch.take<float>(width);
  const Slice<float> forward = scratch.take<float>(width), backward = scratch.take<float>(width);
  const Slice<float> before = scratch.take<float>(kPadding + 2 * symbols * width);
  const Rows tones{before + kPadding, width}, delays = take_rows(scratch, symbols, width);
  const Pointer<double> levels = found.levels + slot * kColumns;
  const Pointer<const std::uint8_t> left_out = found.left_out + slot * found.rx;
  const auto row_at = [&](Index link, Index symbol) {
    return 2 * ((slot * found.rx * found.ports + link) * symbols + symbol) * size;
  };

  const double judged = job.repaired ? levels[kNoise] : 0, judged_between = job.repaired ? levels[kBetweenSymbols] : 0;
  const Index links = find_streams(found, slot) * found.ports;
  const float share = 1 / static_cast<float>(greater(links * symbols, Index{1}));
  fill(before, kPadding, 0);
  fill(spectrum.bins, size, 0);
  fill(steps, size, 0);
  fill(power, size, 0);
  fill(forward, size, 0);
  fill(backward, size, 0);
  Floats left{}, unturned{};
  for (Index link = 0; link < found.rx * found.ports; ++link) {
    if (left_out[link / found.ports] != 0) continue;
    for (Index symbol = 0; symbol < symbols; ++symbol) {
      tones.read(symbol, found.y + row_at(link, symbol), size);
      delays.read(symbol, job.delays + row_at(link, symbol), size);
      for (Index i = 0; i < size; i += kLanes) {
        add_at(power, i, share * power_of(tones.lanes(symbol, i)));
        add_at(spectrum.bins, i, share * power_of(delays.lanes(symbol, i)));
      }
    }
    for (Index early = 0; early + 1 < symbols; ++early) {
      const Complex turn = turn_to_next(tones, early, size);
      for (Index i = 0; i < size; i += kLanes) {
        left += step_power(tones, early, i, turn);
        unturned += step_power(tones, early, i, {splat(1), Floats{}});
        add_at(steps, i, step_power(delays, early, i, turn));
      }
    }
  }
  spectrum.close();

  double total = 0;
  for (Index rb = 0; rb < grid.rbs; ++rb) {
    float sum = 0;
    for (Index i = grid.rb_edges[rb]; i < grid.rb_edges[rb + 1]; ++i) sum += power[grid.places[i]];
    found.by_rb[2 * slot * grid.rbs + rb] = sum / static_cast<float>(grid.rb_edges[rb + 1] - grid.rb_edges[rb]);
    total += sum;
  }
  const float looks = static_cast<float>(greater(links, Index{1}));
  const Floor seen = find_floor(spectrum, looks);
  const auto pairs = static_cast<float>(links * (symbols - 1));
  // A receiver that logs the mean of its symbols for each leaves one look, with a share of their noise.
  const bool differ = lane_sum(unturned) > 0;
  const double least = kLeastNoise * total / static_cast<double>(grid.tones) + 1e-300;
  levels[kPower] = total / static_cast<double>(grid.tones);
  levels[kBetweenSymbols] =
      differ ? greater(lane_sum(left) / (pairs * static_cast<double>(2 * size - 1)), least) : kInfinity;
  levels[kFloor] = greater(static_cast<double>(seen.level), least);
  levels[kLooks] = looks;
  levels[kFloorShape] = seen.shape;
  const bool is_interference = choose_noise(found, slot, seen);
  const Pointer<float> spectra = found.spectra + 2 * slot * size;
  const float step_share = differ ? 0.5F / pairs : 0;
  for (Index i = 0; i < size; ++i) spectra[i] = spectrum.bins[i];
  for (Index i = 0; i < size; ++i) spectra[size + i] = differ ? steps[i] * step_share : spectrum.bins[i];

  const PredictionError filter(spectrum);
  // Paths at every delay leave nothing to predict a tone by.
  // The edges of a smoothed band are odd in ways that are no interference.
  const bool screens = !job.repaired && grid.tones == size && seen.shape != kCrowded && spectrum.mean > 0 &&
                       !is_smoothed(spectrum, spectra + size, seen.shape, looks);
  const float limit = spectrum.path_limit(seen.level, looks);
  for (Index rx = 0; rx < found.rx; ++rx) {
    Floats quiet{}, bins{};
    float peak = 0;
    for (Index row = 0; row < found.ports * symbols && left_out[rx] == 0; ++row) {
      delays.read(0, job.delays + row_at(rx * found.ports, row), size);
      for (Index i = 0; i < size; i += kLanes) {
        quiet += lanes_at(spectrum.near, i) > limit ? Floats{} : power_of(delays.lanes(0, i));
        bins += lanes_at(spectrum.near, i) > limit ? Floats{} : splat(1);
      }
      for (Index i = spectrum.peak - 1; i <= spectrum.peak + 1; ++i) {
        const float re = delays.re(0, wrapped(i, size)), im = delays.im(0, wrapped(i, size));
        peak += re * re + im * im;
      }
      if (!screens) continue;
      tones.read(0, found.y + row_at(rx * found.ports, row), size);
      filter.add(tones, 0, size, forward, backward);
    }
    const auto rows = static_cast<float>(found.ports * symbols);
    const float own = lane_sum(quiet) / greater(lane_sum(bins), 1.0F);
    const bool is_shown = seen.shape == kWhite && own > 0;
    found.by_antenna[2 * (slot * found.rx + rx)] = is_shown ? peak / (3 * rows * own) : 0;
    found.by_antenna[2 * (slot * found.rx + rx) + 1] = is_shown ? 1 / __builtin_sqrtf(1.5F * rows) : 0;
  }

  if (screens) {
    // A bad tone spoils the predictions after it in one direction, and those before it in the other.
    const auto order = static_cast<float>(filter.order);
    const float artefacts = 10 * kArtefacts * spectrum.mean;
    for (Index i = 0; i < size; i += kLanes) {
      const Floats up = places_from(i) < order ? splat(kHuge) : lanes_at(forward, i);
      const Floats down = places_from(i) >= static_cast<float>(size) - order ? splat(kHuge) : lanes_at(backward, i);
      put_at(forward, i, lesser(up, down) * share + artefacts);
    }
    find_tone_noise(found, slot, forward);
  } else if (!job.repaired) {
    for (Index i = 0; i < grid.tones; ++i) found.tone_noise[slot * grid.tones + i] = 1;
  }
  if (!job.repaired) {
    found.flags[slot] = 0;
    found.window[2 * slot] = 0;
    found.window[2 * slot + 1] = static_cast<std::int32_t>(size);
  }
  // What is left of other users is neither noise nor interference.
  if ((found.flags[slot] & kOtherUsers) != 0) {
    levels[kNoise] = lesser(levels[kNoise], judged);
    levels[kBetweenSymbols] = lesser(levels[kBetweenSymbols], judged_between);
    return;
  }
  report_tone_noise(found, slot);
  found.flags[slot] |= is_interference ? kInterference : 0;
}

}  // namespace fastchan::FASTCHAN_LEVEL
