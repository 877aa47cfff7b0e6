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

  FASTCHAN_FIELDS(TypeTables, links, size, samples, modes, terms, timing_nodes, expansion, snr_rows, snr_step,
                  whitening, direct, snr_terms, links_per_phase, amplitude)
  void check(Needs& needs) const {
    needs.that(links <= kMaxPhases * greater(links_per_phase, 1) || links_per_phase == 0, "at most eight phases");
    needs.length(expansion, 2 * round_up(Index{modes} * terms, kPadding) * size);
    needs.at_least(snr_terms, 2 * (Index{snr_rows - 1} * snr_step + 1));
    needs.length(direct, snr_terms.size * modes * links);
    needs.length(whitening, direct.size * links);
  }
};

// The likelihood of one channel type, integrated over SNR, timing and phases.
struct Evidence {
  View<const float> inside;   // complex [slot, link, size]
  View<const double> levels;  // [slot, 4]: energy, noise floor, noise variance, first row of the SNR tables
  Index count;
  TypeTables type;
  View<double> out;  // [slot, 3]: log-likelihood, mean timing within +-1, unexplained energy

  FASTCHAN_FIELDS(Evidence, inside, levels, count, type, out)
  void check(Needs& needs) const {
    needs.length(inside, 2 * count * type.links * type.size);
    needs.length(levels, 4 * count);
    needs.length(out, 3 * count);
  }
};

}  // namespace fastchan
