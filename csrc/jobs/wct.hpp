// The jobs that score slots under channel types.
#pragma once

#include "core/job.hpp"

namespace fastchan {

constexpr int kLags = 4;
// The energy inside and outside; inside, that of the weakest link, and what a turn of phase leaves of the steps between
// symbols; the rest's clumping; then its complex correlation at each lag.
constexpr int kSiftStats = 5 + 2 * kLags;
constexpr int kMaxPhases = 8;

// `by_tone` is [tone, 2, padded dimension] and `by_dimension` [dimension, 2, padded tone].
struct DelayBasis {
  int tones, dimensions;
  View<const float> by_tone, by_dimension;

  FASTCHAN_FIELDS(DelayBasis, tones, dimensions, by_tone, by_dimension)
  void check(Needs& needs) const {
    needs.length(by_tone, 2 * round_up(dimensions, kPadding) * tones);
    needs.length(by_dimension, 2 * round_up(tones, kPadding) * dimensions);
  }
};

// Splits complex slots `y` [slot, link, symbol, tone] into `inside` [slot, link, symbol, dimension], their part in
// the span of a basis, and a rest that should be white noise. `inside` is turned back by the phase step between
// symbols, as far as the one whose cosine is `least_step_cosine`. `stats` is [slot, kSiftStats].
struct ProjectOntoDelayBasis {
  View<const float> y;
  Index count;
  int links, symbols;
  DelayBasis basis;
  float least_step_cosine;
  View<float> inside, stats;

  FASTCHAN_FIELDS(ProjectOntoDelayBasis, y, count, links, symbols, basis, least_step_cosine, inside, stats)
  void check(Needs& needs) const {
    needs.length(y, 2 * count * links * symbols * basis.tones);
    needs.length(inside, 2 * count * links * symbols * basis.dimensions);
    needs.length(stats, count * kSiftStats);
  }
};

// What `ProjectOntoDelayBasis` made of some pieces of slots. Each has `samples`, `spare` of them outside the basis.
struct Projected {
  View<const float> inside, stats;
  Index count;
  int links, symbols, dimensions, samples, spare;
  double floor_share;  // of the energy, which always counts as noise

  FASTCHAN_FIELDS(Projected, inside, stats, count, links, symbols, dimensions, samples, spare, floor_share)
  void check(Needs& needs) const {
    needs.length(inside, 2 * count * links * symbols * dimensions);
    needs.length(stats, count * kSiftStats);
  }
};

// One channel type, as wct/type_model.py makes it.
struct TypeTables {
  int links, size, samples;
  int modes, terms, timing_nodes;
  View<const float> expansion;  // [size, 2, padded mode and term]: each mode as a Chebyshev series in the timing
  int snr_rows, snr_step;
  View<const float> whitening;  // complex [snr, mode, link, link], lower triangular
  View<const float> direct;     // complex [snr, mode, link]: the whitened direct path
  View<const float> snr_terms;  // [snr, 2]: the SNR, and the log-determinant less the log prior
  int links_per_phase;          // 0: the phase is known
  int amplitude;                // see kernels/wct/evidence.hpp
  bool knows_gain;              // so that the noise alone gives the SNR
  double first_row_db;          // the SNR of a slot that starts at the tables' first row
  int last_row;                 // that a slot may start at
  double log_weight;            // of the prior's width
  Index num_penalties;
  View<const double> penalty;  // minus the log prior of a fitted SNR, every half dB from `first_penalty_db`
  double first_penalty_db;

  FASTCHAN_FIELDS(TypeTables, links, size, samples, modes, terms, timing_nodes, expansion, snr_rows, snr_step,
                  whitening, direct, snr_terms, links_per_phase, amplitude, knows_gain, first_row_db, last_row,
                  log_weight, num_penalties, penalty, first_penalty_db)
  void check(Needs& needs) const {
    needs.that(links <= kMaxPhases * greater(links_per_phase, 1) || links_per_phase == 0, "at most eight phases");
    needs.length(expansion, 2 * round_up(Index{modes} * terms, kPadding) * size);
    needs.at_least(snr_terms, 2 * (last_row + Index{snr_rows - 1} * snr_step + 1));
    needs.that(num_penalties >= 2, "the penalty has two entries or more");
    needs.length(penalty, num_penalties);
    needs.length(direct, snr_terms.size * modes * links);
    needs.length(whitening, direct.size * links);
  }
};

// The likelihood of one channel type, integrated over SNR, timing and phases.
struct Evidence {
  Projected pieces;
  TypeTables type;
  View<double> out;  // [piece, 3]: log-likelihood, mean timing within +-1, unexplained energy

  FASTCHAN_FIELDS(Evidence, pieces, type, out)
  void check(Needs& needs) const {
    needs.that(type.links == pieces.links && type.size == pieces.symbols * pieces.dimensions, "the type fits");
    needs.length(out, 3 * pieces.count);
  }
};

// What noise alone leaves outside the basis, as wct/subspace.py measures it.
struct NoiseLimits {
  View<const double> lag_mean, lag_whitening;
  double most_clumping, most_lags;
  double least_outside;  // of the energy that the right type leaves unexplained

  FASTCHAN_FIELDS(NoiseLimits, lag_mean, lag_whitening, most_clumping, most_lags, least_outside)
  void check(Needs& needs) const {
    needs.length(lag_mean, Index{2} * kLags);
    needs.length(lag_whitening, Index{4} * kLags * kLags);
  }
};

// A receiver outside its ranges, as in wct/misalignment.py. Delays are the cosines of their phases over `lag` tones.
struct Misalignment {
  double prior_nats;
  int antennas;
  View<const bool> is_flat;  // [type]: whether it may have a gain for each antenna
  int lag;                   // 0: the timing is known
  double least_coherence, timing_cosine, latest_cosine;

  FASTCHAN_FIELDS(Misalignment, prior_nats, antennas, is_flat, lag, least_coherence, timing_cosine, latest_cosine)
  void check(Needs& needs) const { needs.at_least(is_flat, 1); }
};

// Joins the `evidence` [type, piece, 3] of each of `count` slots, whose pieces are `y` [piece, link, symbol, tone].
struct JudgeSlots {
  View<const float> y;
  Index count;
  int tones;
  Projected pieces;
  View<const double> evidence;
  NoiseLimits limits;
  Misalignment loose;
  double timing_ns, least_evidence;
  View<double> scores;  // [4, slot, type]: the log-likelihood, the timing, and the former if aligned and if loose
  View<double> found;   // [slot, 4]: the motion's two parts, and the complex correlation over the lag
  View<bool> flags;     // [5, slot]: fits, is heard, is clean, may be late, is not finite

  FASTCHAN_FIELDS(JudgeSlots, y, count, tones, pieces, evidence, limits, loose, timing_ns, least_evidence, scores,
                  found, flags)
  void check(Needs& needs) const {
    needs.that(count == 0 || (pieces.count >= count && pieces.count % count == 0), "slots have whole pieces");
    needs.that(loose.antennas > 0 && pieces.links % loose.antennas == 0, "antennas have whole links");
    needs.length(y, 2 * pieces.count * pieces.links * pieces.symbols * tones);
    needs.length(evidence, 3 * loose.is_flat.size * pieces.count);
    needs.length(scores, 4 * count * loose.is_flat.size);
    needs.length(found, 4 * count);
    needs.length(flags, 5 * count);
  }
};

}  // namespace fastchan
