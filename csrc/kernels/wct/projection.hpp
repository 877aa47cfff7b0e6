// Separates a slot into what a known channel type could explain and the rest, and measures how white the rest is.
#pragma once

#include "jobs/wct.hpp"
#include "kernels/wct/product.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// A block of zeros after each row lets lagged loads run off its end.
FASTCHAN_INLINE Index rest_width(const ProjectOntoDelayBasis& job) {
  return round_up(job.basis.tones, kPadding) + kPadding;
}

inline Plan plan(const ProjectOntoDelayBasis& job) {
  const Index rows = Index{job.links} * job.symbols;
  return {job.count, 8 * rows * (round_up(job.basis.dimensions, kPadding) + rest_width(job)),
          100 + 2 * rows * job.basis.tones * job.basis.dimensions / kLanes};
}

FASTCHAN_INLINE double squared_sum(Complex value) {
  const double re = lane_sum(value.re), im = lane_sum(value.im);
  return re * re + im * im;
}

// An interferer that arrives through a channel of its own is, within a sub-band, correlated between antennas or
// symbols and uneven in power. This sums those squared deviations, each of variance about 1 for white noise.
FASTCHAN_INLINE double clumping(const ProjectOntoDelayBasis& job, const Rows& rest, double noise) {
  const Index rows = Index{job.links} * job.symbols;
  double total = 0;
  for (Index band = 0; band < job.basis.tones; band += kPadding) {
    Complex across_links{}, across_symbols{};
    Floats power{};
    for (Index tone = band; tone < band + kPadding; tone += kLanes) {
      for (Index link = 0, row = 0; link < job.links; ++link) {
        for (int symbol = 0; symbol < job.symbols; ++symbol, ++row) {
          const Complex value = rest.lanes(row, tone);
          power += power_of(value);
          if (link > 0) across_links = value * conjugate(rest.lanes(row - job.symbols, tone)) + across_links;
          if (symbol > 0) across_symbols = value * conjugate(rest.lanes(row - 1, tone)) + across_symbols;
        }
      }
    }
    const auto tones = static_cast<double>(lesser(Index{kPadding}, job.basis.tones - band));
    const double excess = lane_sum(power) - noise * tones * static_cast<double>(rows);
    total += (squared_sum(across_links) / greater((job.links - 1) * job.symbols, 1) +
              squared_sum(across_symbols) / greater((job.symbols - 1) * job.links, 1) +
              0.5 * excess * excess / static_cast<double>(rows)) /
             tones;
  }
  return total / (noise * noise + 1e-300);
}

// An echo outside the basis shows as correlation between tones, in the sum over symbols. Overwrites `rest`.
FASTCHAN_INLINE void lag_correlations(const ProjectOntoDelayBasis& job, const Rows& rest, float energy,
                                      Pointer<float> out) {
  Complex sums[kLags] = {};
  for (Index row = 0; row < Index{job.links} * job.symbols; row += job.symbols) {
    for (int symbol = 1; symbol < job.symbols; ++symbol) {
      for (Index tone = 0; tone < job.basis.tones; tone += kLanes) {
        rest.put(row, tone, rest.lanes(row, tone) + rest.lanes(row + symbol, tone));
      }
    }
    for (Index tone = 0; tone < job.basis.tones; tone += kLanes) {
      FASTCHAN_UNROLL
      for (int lag = 0; lag < kLags; ++lag) {
        sums[lag] = rest.lanes(row, tone + lag + 1) * conjugate(rest.lanes(row, tone)) + sums[lag];
      }
    }
  }
  FASTCHAN_UNROLL
  for (Index lag = 0; lag < kLags; ++lag) {
    out[2 * lag] = lane_sum(sums[lag].re) / (energy + 1e-37F);
    out[2 * lag + 1] = lane_sum(sums[lag].im) / (energy + 1e-37F);
  }
}

// Writes `found` to `inside`, without the phase step that a frequency offset makes. Returns half the energy of the
// differences between symbols that no such step explains.
FASTCHAN_INLINE double derotate(const ProjectOntoDelayBasis& job, const Rows& found, Pointer<float> inside) {
  Complex steps{};
  Floats energy{};
  for (Index row = 0; row < Index{job.links} * job.symbols; ++row) {
    for (Index d = 0; row % job.symbols != 0 && d < job.basis.dimensions; d += kLanes) {
      steps = found.lanes(row, d) * conjugate(found.lanes(row - 1, d)) + steps;
      energy += power_of(found.lanes(row, d)) + power_of(found.lanes(row - 1, d));
    }
  }
  const double size = __builtin_sqrt(squared_sum(steps));
  double cosine = size > 0 ? lane_sum(steps.re) / size : 1, sine = size > 0 ? lane_sum(steps.im) / size : 0;
  if (cosine < job.least_step_cosine || job.least_step_cosine == 1) {
    cosine = job.least_step_cosine;
    sine = (sine < 0 ? -1 : 1) * __builtin_sqrt(1 - cosine * cosine);
  }
  for (Index link = 0, row = 0; link < job.links; ++link) {
    double re = 1, im = 0;
    for (int symbol = 0; symbol < job.symbols; ++symbol, ++row) {
      for (Index d = 0; d < job.basis.dimensions; ++d) {
        inside[2 * (row * job.basis.dimensions + d)] =
            static_cast<float>(found.re(row, d) * re - found.im(row, d) * im);
        inside[2 * (row * job.basis.dimensions + d) + 1] =
            static_cast<float>(found.re(row, d) * im + found.im(row, d) * re);
      }
      const double next = re * cosine + im * sine;
      im = im * cosine - re * sine;
      re = next;
    }
  }
  return lane_sum(energy) / 2 - size;
}

FASTCHAN_INLINE void run(const ProjectOntoDelayBasis& job, Index slot, Scratch scratch) {
  const Index rows = Index{job.links} * job.symbols, padded = round_up(job.basis.dimensions, kPadding);
  const Rows found = take_rows(scratch, rows, padded), rest = take_rows(scratch, rows, rest_width(job));
  Pointer<const float> y = job.y + 2 * slot * rows * job.basis.tones;
  Pointer<float> inside = job.inside + 2 * slot * rows * job.basis.dimensions;

  multiply(y, rows, job.basis.tones, job.basis.by_tone, job.basis.dimensions, found);
  Floats energy_inside{}, energy_outside{};
  float weakest = 3e38F;
  for (Index row = 0; row < rows; ++row) {
    Floats own{};
    for (Index d = 0; d < job.basis.dimensions; d += kLanes) own += power_of(found.lanes(row, d));
    energy_inside += own;
    if (row % job.symbols == 0) weakest = lesser(weakest, lane_sum(own) * static_cast<float>(job.symbols));
    for (Index d = 0; d < job.basis.dimensions; ++d) {
      inside[2 * (row * job.basis.dimensions + d)] = found.re(row, d);
      inside[2 * (row * job.basis.dimensions + d) + 1] = found.im(row, d);
    }
    for (Index tone = job.basis.tones / Index{kLanes} * kLanes; tone < rest.width; tone += kLanes)
      rest.put(row, tone, Complex{});
  }
  multiply(inside, rows, job.basis.dimensions, job.basis.by_dimension, job.basis.tones, rest);
  for (Index row = 0; row < rows; ++row) {
    for (Index tone = 0; tone < job.basis.tones; ++tone) {
      rest.re(row, tone) -= y[2 * (row * job.basis.tones + tone)];
      rest.im(row, tone) -= y[2 * (row * job.basis.tones + tone) + 1];
    }
    for (Index tone = 0; tone < job.basis.tones; tone += kLanes) energy_outside += power_of(rest.lanes(row, tone));
  }

  Pointer<float> stats = job.stats + slot * kSiftStats;
  stats[0] = lane_sum(energy_inside);
  stats[1] = lane_sum(energy_outside);
  stats[2] = weakest;
  stats[3] = static_cast<float>(derotate(job, found, inside));
  stats[4] = static_cast<float>(clumping(job, rest, stats[1] / static_cast<double>(rows * job.basis.tones)));
  lag_correlations(job, rest, stats[1], stats + 5);
}

}  // namespace fastchan::FASTCHAN_LEVEL
