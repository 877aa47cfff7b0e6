// A slot's scores from its pieces' evidence, with the tests of whether any type explains it. One slot an item.
#pragma once

#include "core/scratch.hpp"
#include "kernels/wct/levels.hpp"

namespace fastchan::FASTCHAN_LEVEL {

constexpr double kDeadShare = 2e-3;  // of the energy; fading leaves a link less than this too often to tell
constexpr double kMostImbalanceDb = 4, kRootOfImbalance = 1.2589254117941673;  // between two antennas' gains

inline Plan plan(const JudgeSlots& job) {
  return {job.count, job.loose.antennas * Index{sizeof(double)}, 200 + job.y.size / greater(4 * job.count, Index{1})};
}

FASTCHAN_INLINE bool is_white(const NoiseLimits& limits, Pointer<const float> stats, const PieceLevels& levels) {
  double lags = 0;
  for (int j = 0; j < 2 * kLags; ++j) {
    double own = 0;
    for (int i = 0; i < 2 * kLags; ++i)
      own += (stats[5 + i] - limits.lag_mean[i]) * limits.lag_whitening[i * 2 * kLags + j];
    lags += own * own;
  }
  return (stats[4] < limits.most_clumping && lags < limits.most_lags) || stats[1] < 0.2 * levels.floor;
}

// For a single path: the nats that a gain for each antenna adds. It lowers `unexplained` to what is then left.
FASTCHAN_INLINE double unequal_gains(const JudgeSlots& job, Index piece, double noise, Slice<double> sizes,
                                     double& unexplained) {
  const int antennas = job.loose.antennas;
  const Index each = Index{job.pieces.links} / antennas * job.pieces.symbols * job.pieces.dimensions;
  double mean = 0, saved = 0;
  for (int antenna = 0; antenna < antennas; ++antenna) {
    Pointer<const float> inside = job.pieces.inside + 2 * each * (piece * antennas + antenna);
    double energy = 0;
    for (Index i = 0; i < 2 * each; ++i) energy += double{inside[i]} * inside[i];
    sizes[antenna] = __builtin_sqrt(greater(energy / noise - static_cast<double>(each - 1), 1.0));
    mean += sizes[antenna] / antennas;
  }
  for (int antenna = 0; antenna < antennas; ++antenna) {
    const double size = sizes[antenna],
                 allowed = lesser(greater(size, mean / kRootOfImbalance), mean * kRootOfImbalance);
    saved += ((size - mean) * (size - mean) - (size - allowed) * (size - allowed)) * noise;
  }
  const double left = greater(unexplained - saved, lesser(unexplained, noise * job.pieces.spare));
  const double gain = job.pieces.samples * log_of(unexplained / left);
  unexplained = left;
  // Each further gain costs the log of its range over its precision.
  const double range = kMostImbalanceDb / 8.685889638065037 * 0.7978845608028654;  // in nepers, times sqrt(2 / pi)
  return gain - (antennas - 1) * log_of(greater(mean * range, 1.0));
}

// Over what noise puts into the steps between symbols: what they hold beyond that, and the signal's energy.
// Both are in standard errors of the first.
FASTCHAN_INLINE void measure_motion(const Projected& pieces, Index piece, double noise, Pointer<double> out) {
  // The phase that is fitted takes half a dimension.
  const double each = pieces.links * pieces.dimensions, steps = each * (pieces.symbols - 1) - 0.5;
  out[0] = out[1] = 0;
  if (steps <= 0) return;
  const double error = __builtin_sqrt(1 / (steps + 0.5) + 1.0 / pieces.spare);
  Pointer<const float> stats = pieces.stats + piece * kSiftStats;
  out[0] = (stats[3] / (noise * steps) - 1) / error;
  out[1] = (stats[0] / noise - each * pieces.symbols) * (pieces.symbols - 1) / (pieces.symbols * steps * error);
}

// Whether a timing out of range might explain the correlation of the slot's tones, which goes to `out`.
FASTCHAN_INLINE bool may_be_late(const JudgeSlots& job, Index slot, double snr, Pointer<double> out) {
  const Index rows = job.y.size / (2 * job.count * job.tones), lag = job.loose.lag;
  double re = 0, im = 0, power = 0;
  for (Index row = slot * rows; lag > 0 && row < (slot + 1) * rows; ++row) {
    Pointer<const float> y = job.y + 2 * row * job.tones;
    for (Index i = 2 * lag; i < Index{2} * job.tones; i += 2) {
      const double a = y[i], b = y[i + 1], c = y[i - 2 * lag], d = y[i + 1 - 2 * lag];
      re += a * c + b * d;
      im += a * d - b * c;
      power += a * a + b * b;
    }
  }
  out[0] = re;
  out[1] = im;
  const double size = __builtin_sqrt(re * re + im * im), pairs = static_cast<double>(rows * (job.tones - lag));
  // A long channel's mean delay is later than its timing, so it has other limits than one that looks short.
  const bool is_short = size > (job.loose.least_coherence * snr / (1 + snr) - 2 / __builtin_sqrt(pairs)) * power;
  return re < size * (is_short ? job.loose.timing_cosine : (im < 0 ? 1 : job.loose.latest_cosine));
}

FASTCHAN_INLINE void run(const JudgeSlots& job, Index slot, Scratch scratch) {
  const Index types = job.loose.is_flat.size, pieces = job.pieces.count / job.count, plane = job.count * types;
  const Slice<double> sizes = scratch.take<double>(job.loose.antennas);
  Pointer<double> out = job.scores + slot * types;
  for (Index type = 0; type < types; ++type) {
    for (int part = 0; part < 4; ++part) out[part * plane + type] = 0;
  }
  bool is_explained = true, is_clean = true, is_finite = true;
  for (Index piece = slot * pieces; piece < (slot + 1) * pieces; ++piece) {
    const PieceLevels levels(job.pieces, piece);
    double best = -kInfinity, least_left = 0;
    for (Index type = 0; type < types; ++type) {
      Pointer<const double> own = job.evidence + 3 * (type * job.pieces.count + piece);
      double left = own[2], loose = own[0];
      if (job.loose.is_flat[type]) loose += greater(unequal_gains(job, piece, levels.noise, sizes, left), 0.0);
      const double parts[4] = {greater(own[0], loose - job.loose.prior_nats), own[1] * job.timing_ns, own[0], loose};
      for (int part = 0; part < 4; ++part) out[part * plane + type] += parts[part] / static_cast<double>(pieces);
      least_left = parts[0] > best ? left : least_left;
      best = greater(best, parts[0]);
    }
    Pointer<const float> stats = job.pieces.stats + piece * kSiftStats;
    const bool white = is_white(job.limits, stats, levels);
    is_explained = is_explained && white && levels.noise * job.pieces.spare > job.limits.least_outside * least_left;
    is_clean = is_clean && white && stats[2] > kDeadShare * levels.energy;
    is_finite = is_finite && levels.energy < 1e36;
  }
  double best = -kInfinity;
  for (Index type = 0; type < types; ++type) best = greater(best, out[type]);
  const PieceLevels first(job.pieces, slot * pieces);
  measure_motion(job.pieces, slot * pieces, first.noise, job.found + 4 * slot);
  const bool flags[5] = {is_explained && static_cast<double>(pieces) * best > job.least_evidence, true, is_clean,
                         may_be_late(job, slot, first.snr, job.found + 4 * slot + 2), !is_finite};
  for (int flag = 0; flag < 5; ++flag) job.flags[flag * job.count + slot] = flags[flag];
}

}  // namespace fastchan::FASTCHAN_LEVEL
