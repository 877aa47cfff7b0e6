// The likelihood of a slot under one channel type, one timing hypothesis a lane.
//
// With the noise variance integrated out, a Gaussian's log-likelihood is -N log Q - log det, where Q is the
// whitened energy. Whitening antenna by antenna lets each one's phase be integrated out in turn, to a Bessel term:
// exactly for two antennas, and for more with the earlier phases held at their estimates.
#pragma once

#include "jobs/wct.hpp"
#include "kernels/wct/levels.hpp"
#include "kernels/wct/product.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// How strong the direct path is taken to be.
enum Amplitude : std::uint8_t { kNoDirectPath, kUnitGain, kFromSnr, kFitted };

constexpr int kFineNodes = 16;
constexpr int kMaxRefinements = 5;

inline Plan plan(const Evidence& job) {
  const Index series = round_up(Index{job.type.modes} * job.type.terms, kPadding),
              values = Index{job.type.links} * job.type.modes;
  const Index floats = 2 * series * job.type.links + 2 * round_up(job.type.timing_nodes, kFineNodes);
  const Index vectors = job.type.timing_nodes > 1 ? (job.type.timing_nodes + kFineNodes) / kLanes : 1;
  return {job.pieces.count, (4 * values + job.type.terms) * Index{sizeof(Floats)} + 4 * floats,
          50 + series * job.type.size * job.type.links / kLanes +
              vectors * job.type.snr_rows * (20 + values * job.type.links)};
}

// I0(x) e^-x within 0.6%, by a rational approximation.
FASTCHAN_INLINE Floats scaled_bessel(Floats x) {
  const Floats u = x * x;
  return (0.5F + 0.5F * decay(2.0F * x)) * (1.0F + 0.24273F * u) /
         ((1.0F + 0.43023F * u) * root(root(1.0F + 0.25F * u)));
}

struct Slot {
  Slice<Complex> modes, aligned;  // [link, mode]; the latter with the antennas' phases removed
  Slice<Floats> chebyshev;
  Rows series;               // [link, mode and term]
  float floor, noise, unit;  // `unit` scales the slot to an energy of 1, and the others are on that scale
  Index first_snr;
};

// Sets the slot's modes for these timings, and returns the energy that lies outside them.
FASTCHAN_INLINE Floats project(const Evidence& job, const Slot& slot, Floats timing) {
  for (int q = 0; q < job.type.terms; ++q) {
    slot.chebyshev[q] =
        q == 0 ? splat(1) : (q == 1 ? timing : 2.0F * timing * slot.chebyshev[q - 1] - slot.chebyshev[q - 2]);
  }
  Floats captured{};
  for (int link = 0; link < job.type.links; ++link) {
    for (int m = 0; m < job.type.modes; ++m) {
      Complex sum{};
      for (int q = 0; q < job.type.terms; ++q) {
        sum.re += slot.chebyshev[q] * slot.series.re(link, m * job.type.terms + q);
        sum.im += slot.chebyshev[q] * slot.series.im(link, m * job.type.terms + q);
      }
      slot.modes[link * job.type.modes + m] = sum = sum * splat(slot.unit);
      captured += power_of(sum);
    }
  }
  return greater(1.0F - captured, Floats{}) + slot.floor;
}

// For a channel that is a direct path alone: one mode, of equal size on every link.
FASTCHAN_INLINE Floats fitted_amplitude(const Evidence& job, const Slot& slot) {
  const int group = job.type.links_per_phase > 0 ? job.type.links_per_phase : job.type.links;
  Floats total{};
  for (int first = 0; first < job.type.links; first += group) {
    Complex sum{};
    for (int link = first; link < first + group; ++link) sum = sum + slot.modes[link];
    total += root(power_of(sum));
  }
  return total /
         (static_cast<float>(job.type.links) * root(power_of({splat(job.type.direct[0]), splat(job.type.direct[1])})));
}

// The log-likelihood at one SNR. `energy` comes in as what lies outside the modes, and leaves as Q.
FASTCHAN_INLINE Floats score(const Evidence& job, const Slot& slot, Index snr, Floats amplitude, Floats& energy) {
  const int links = job.type.links, group = job.type.links_per_phase > 0 ? job.type.links_per_phase : links;
  Floats pulls[kMaxPhases];
  int phases = 0;
  for (int first = 0; first < links; first += group) {
    // Each whitened value is `given` plus `own` turned by this antenna's phase.
    Complex cross{};
    Floats power{};
    const bool alone = first == 0 && job.type.amplitude == kNoDirectPath;
    for (int link = first; link < first + group; ++link) {
      for (int m = 0; m < job.type.modes; ++m) {
        const Index row = (snr * job.type.modes + m) * links + link;
        Pointer<const float> weights = job.type.whitening + 2 * row * links;
        Complex own{}, given{};
        for (Index j = first; j <= link; ++j)
          add_product(own, slot.modes[j * job.type.modes + m], weights[2 * j], weights[2 * j + 1]);
        power += power_of(own);
        if (alone) continue;
        given = {amplitude * -job.type.direct[2 * row], amplitude * -job.type.direct[2 * row + 1]};
        for (Index j = 0; j < first; ++j)
          add_product(given, slot.aligned[j * job.type.modes + m], weights[2 * j], weights[2 * j + 1]);
        power += power_of(given);
        cross = given * conjugate(own) + cross;
      }
    }
    Complex turn{splat(1), Floats{}};
    if (job.type.links_per_phase == 0) {
      power += 2.0F * cross.re;
    } else if (!alone) {
      const Floats pull = pulls[phases++] = root(power_of(cross));
      power -= 2.0F * pull;
      turn = cross * (-1.0F / (pull + 1e-30F));
    }
    energy += greater(power, Floats{});
    for (int i = first * job.type.modes; first + group < links && i < (first + group) * job.type.modes; ++i) {
      slot.aligned[i] = slot.modes[i] * turn;
    }
  }
  const auto samples = static_cast<float>(job.type.samples);
  Floats total = samples * minus_log(energy) - job.type.snr_terms[2 * snr + 1];
  for (int i = 0; i < phases; ++i) total -= minus_log(scaled_bessel(2.0F * samples * pulls[i] / energy));
  return total;
}

// The log of the sum over the SNR rows, and Q at the likeliest of them.
FASTCHAN_INLINE Floats score_timings(const Evidence& job, const Slot& slot, Floats timing, Floats& energy) {
  const Floats outside = project(job, slot, timing);
  Floats amplitude = job.type.amplitude == kFitted ? fitted_amplitude(job, slot) : splat(slot.unit);
  Floats best = splat(-1e30F), sum{};
  for (Index i = 0; i < job.type.snr_rows; ++i) {
    const Index snr = slot.first_snr + i * job.type.snr_step;
    if (job.type.amplitude == kFromSnr) amplitude = root(splat(job.type.snr_terms[2 * snr] * slot.noise));
    Floats own_energy = outside;
    const Floats own = score(job, slot, snr, amplitude, own_energy);
    const Floats ratio = decay(greater(own - best, best - own));
    sum = own > best ? sum * ratio + 1.0F : sum + ratio;
    energy = own > best ? own_energy : energy;
    best = greater(best, own);
  }
  return best - minus_log(sum);
}

// A running integral of the likelihood over timing cells, relative to `peak`.
struct Integral {
  float peak = -1e30F, mass = 0, moment = 0;

  // Adds `count` cells of `width` from `start`, but for the three from `skipped` on.
  FASTCHAN_INLINE void add(Slice<float> scores, int count, float top, float start, float width, int skipped) {
    const float rescale = get(decay(splat(greater(top - peak, 0.0F))), 0);
    peak = greater(peak, top);
    Floats masses{}, moments{};
    for (int first = 0; first < count; first += kLanes) {
      const Ints cell = lane_numbers() + first;
      const Floats weight =
          cell >= skipped && cell < skipped + 3 ? Floats{} : decay(peak - load<Floats>((scores + first).data));
      masses += weight;
      moments += weight * (start + (to_floats(cell) + 0.5F) * width);
    }
    mass = mass * rescale + lane_sum(masses) * width;
    moment = moment * rescale + lane_sum(moments) * width;
  }
};

// The log of the width of the likelihood's peak in a fitted gain, and of the prior there.
FASTCHAN_INLINE double fitted_gain_nats(const TypeTables& type, double snr) {
  const auto last = static_cast<double>(type.penalty.size - 1);
  const double place = lesser(greater(2 * (decibels(snr) - type.first_penalty_db), 0.0), last);
  const auto below = static_cast<Index>(lesser(place, last - 1));
  const double share = place - static_cast<double>(below);
  return -0.5 * log_of(type.samples * snr + 1) - (1 - share) * type.penalty[below] - share * type.penalty[below + 1];
}

FASTCHAN_INLINE void run(const Evidence& job, Index item, Scratch scratch) {
  const PieceLevels levels(job.pieces, item);
  const double row = decibels(job.type.knows_gain ? 1 / levels.noise : levels.snr) - job.type.first_row_db + 0.5;
  const Index columns = Index{job.type.modes} * job.type.terms, width = round_up(columns, kPadding);
  const Slot slot{scratch.take<Complex>(Index{job.type.links} * job.type.modes),
                  scratch.take<Complex>(Index{job.type.links} * job.type.modes),
                  scratch.take<Floats>(job.type.terms),
                  {scratch.take<float>(2 * width * job.type.links), width},
                  static_cast<float>(job.pieces.floor_share),
                  static_cast<float>(levels.noise / levels.energy),
                  static_cast<float>(1 / __builtin_sqrt(levels.energy)),
                  static_cast<Index>(lesser(greater(row, 0.0), static_cast<double>(job.type.last_row)))};
  multiply(job.pieces.inside + 2 * item * job.type.links * job.type.size, job.type.links, job.type.size,
           job.type.expansion, columns, slot.series);
  const Slice<float> scores = scratch.take<float>(round_up(job.type.timing_nodes, kFineNodes));
  const Slice<float> energies = scratch.take<float>(round_up(job.type.timing_nodes, kFineNodes));

  // At high SNR the timing's peak is far narrower than any fixed grid, so the best cells are split until it is
  // resolved.
  Integral integral;
  int count = job.type.timing_nodes, best = 0;
  float start = -1, step = 2.0F / static_cast<float>(count);
  for (int level = 0;; ++level) {
    for (int first = 0; first < count; first += kLanes) {
      Floats energy{};
      const Floats timing = start + (to_floats(lane_numbers() + first) + 0.5F) * step;
      store((scores + first).data, score_timings(job, slot, timing, energy));
      store((energies + first).data, energy);
    }
    if (count == 1) {
      integral = {scores[0], 2, 0};
      break;
    }
    best = 0;
    for (int i = 1; i < count; ++i) best = scores[i] > scores[best] ? i : best;
    const int low = lesser(greater(best - 1, 0), count - 3);
    const float bend = 3 * scores[best] - scores[low] - scores[low + 1] - scores[low + 2];
    const bool resolved = level == kMaxRefinements || !(bend > 1.5F);
    integral.add(scores, count, scores[best], start, step, resolved ? count : low);
    if (resolved) break;
    start += static_cast<float>(low) * step;
    step *= 3.0F / kFineNodes;
    count = kFineNodes;
  }
  const float mass = greater(integral.mass, 1e-30F);
  job.out[3 * item] = static_cast<double>(integral.peak) - get(minus_log(splat(mass / 2)), 0) + job.type.log_weight +
                      (job.type.amplitude == kFitted ? fitted_gain_nats(job.type, levels.snr) : 0);
  job.out[3 * item + 1] = integral.moment / mass;
  job.out[3 * item + 2] = energies[best] * levels.energy;
}

}  // namespace fastchan::FASTCHAN_LEVEL
