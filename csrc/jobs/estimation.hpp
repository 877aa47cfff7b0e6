// The jobs that clean occasions of SRS and measure their channel.
#pragma once

#include "core/job.hpp"

namespace fastchan {

// As phy.Flag.
enum Flag : std::uint8_t {
  kMissing = 1,
  kOtherUsers = 2,
  kSpur = 4,
  kInterference = 8,
  kSmoothed = 16,
  kDeadAntenna = 32,
  kDuplicateAntenna = 64,
  kNoiseUnknown = 128
};

// The columns of Findings::levels. All but the last two are powers of one sample of a stream that is in use.
enum Column : std::uint8_t { kPower, kNoise, kBetweenSymbols, kFloor, kLooks, kFloorShape, kColumns };

// A regular grid of `size` tones, of which those at `places` are measured.
struct ToneGrid {
  Index size, tones, rbs;
  View<const std::int32_t> places;    // [tone]
  View<const std::int32_t> rb_edges;  // [rb + 1], in measured tones
  int group;                          // tones that interference is taken to hit together
  int block;                          // tones that are repaired together,
  Index block_span;                   // which lie within so many of the grid's
  // In bins of delay: from one cyclic shift to the next (0: nobody shares the tones), how far a channel may reach,
  // and how early and late its strongest path may come.
  float shift, reach, early, late;

  FASTCHAN_FIELDS(ToneGrid, size, tones, rbs, places, rb_edges, group, block, block_span, shift, reach, early, late)
  void check(Needs& needs) const {
    needs.that(group >= 2 && block >= 1 && block <= tones && tones <= size, "groups and blocks fit the tones");
    needs.length(places, tones);
    needs.length(rb_edges, rbs + 1);
  }
};

// Occasions of SRS, and what is known of them.
struct Findings {
  Index count, rx, ports, symbols;
  ToneGrid grid;
  View<const float> y;     // complex [slot, rx, port, symbol, tone of the grid]
  View<double> levels;     // [slot, kColumns]
  View<float> spectra;     // [slot, 2, bin]: over delay, of the symbols and of their differences
  View<float> tone_noise;  // [slot, tone]: over kNoise; 1 on a clean tone, and negated on a spur
  View<float> by_rb;       // [slot, 2, rb]: the power, and the noise with interference over kNoise
  View<float> by_antenna;  // [slot, rx, 2]: the power at the strongest delay over the antenna's floor, and its error
  View<std::uint8_t> left_out;  // [slot, rx]: 0, or the Flag that says why
  View<std::uint8_t> flags;     // [slot]
  View<std::int32_t> window;    // [slot, 2]: the first of our user's bins of delay, and their number

  FASTCHAN_FIELDS(Findings, count, rx, ports, symbols, grid, y, levels, spectra, tone_noise, by_rb, by_antenna,
                  left_out, flags, window)
  FASTCHAN_INLINE Index rows() const { return rx * ports * symbols; }
  void check(Needs& needs) const {
    needs.that(rows() >= 1, "a slot has samples");
    needs.length(y, 2 * count * rows() * grid.size);
    needs.length(levels, count * kColumns);
    needs.length(spectra, count * 2 * grid.size);
    needs.length(tone_noise, count * grid.tones);
    needs.length(by_rb, count * 2 * grid.rbs);
    needs.length(by_antenna, count * rx * 2);
    needs.length(left_out, count * rx);
    needs.length(flags, count);
    needs.length(window, count * 2);
  }
};

// Measures each occasion alone. `delays` is the tapered transform of `y`. A `repaired` one keeps its `tone_noise`.
struct InspectOccasions {
  Findings found;
  View<const float> delays;
  bool repaired;

  FASTCHAN_FIELDS(InspectOccasions, found, delays, repaired)
  void check(Needs& needs) const { needs.length(delays, found.y.size); }
};

constexpr int kMemoryHead = 12;

// Decides what in each occasion is our user's. With `memory`, which starts as zeros, they follow one another.
struct JudgeOccasions {
  Findings found;
  Optional<float> memory;
  Index sharing;  // ports whose sum each row holds

  static constexpr bool kNeedsAllRegisters = true;
  FASTCHAN_FIELDS(JudgeOccasions, found, memory, sharing)
  void check(Needs& needs) const {
    needs.that(sharing >= 1, "sharing >= 1");
    needs.length(memory, kMemoryHead + 2 * found.grid.size + found.rx);
  }
};

// Writes to `out` what is our user's channel or white noise in `y`, and measures the noise of each tone anew.
// `unseen` [slot, rb] gets the power of the channel that the repair cannot recover.
struct RepairOccasions {
  Findings found;
  View<float> out, unseen;

  FASTCHAN_FIELDS(RepairOccasions, found, out, unseen)
  void check(Needs& needs) const {
    needs.length(out, found.y.size);
    needs.length(unseen, found.count * found.grid.rbs);
  }
};

// Of delay spectra [row, bin] that each average `looks` [row] periodograms. `out` [row, 4] is the level of the floor,
// the mean and variance of the paths' delays as shares of their span, and the error of that variance.
struct DelayMoments {
  View<const float> spectra;
  View<const double> looks;
  Index count;
  ToneGrid grid;
  float blur, least_hidden;  // variances: of one path's bins, and the least that a path which noise hides would add
  float repeated_noise;      // over the floor: what filled gaps may add to each bin of a path
  View<double> out;

  FASTCHAN_FIELDS(DelayMoments, spectra, looks, count, grid, blur, least_hidden, repeated_noise, out)
  void check(Needs& needs) const {
    needs.length(spectra, count * grid.size);
    needs.length(looks, count);
    needs.length(out, 4 * count);
  }
};

// Running sums over slots, and over the terms of a ripple whose energy so far is above `least` [slot].
struct RippleSums {
  Index count, earlier, terms, lags;  // the first two are slots, and those before them in `energy` and `blur`
  View<const Index> gaps;             // [lag], in slots
  View<const float> energy;           // [earlier + slot, term]
  View<const float> blur;             // [earlier + slot]: the noise's part of each term's energy
  View<const float> products;         // [lag, slot, term]
  View<const float> weights;          // [slot, lag]: of the products; 0 unless both slots were heard
  View<const float> least;
  View<double> totals;  // [lag, 3, term]: each term's energy, products and power, which are carried on
  View<double> out;     // [3, slot, lag]: the number of those terms, their products, and their power without the noise
  FASTCHAN_FIELDS(RippleSums, count, earlier, terms, lags, gaps, energy, blur, products, weights, least, totals, out)

  void check(Needs& needs) const {
    needs.that(terms % 16 == 0, "terms is a multiple of 16");
    needs.length(gaps, lags);
    needs.length(energy, (earlier + count) * terms);
    needs.length(blur, earlier + count);
    needs.length(products, lags * count * terms);
    needs.length(weights, count * lags);
    needs.length(least, count);
    needs.length(totals, lags * 3 * terms);
    needs.length(out, 3 * count * lags);
  }
};

// `magnitude` and `error` are [slot, lag], NaN where not measured. `deficits` [lag, Doppler] is 1 less the magnitude of
// the correlation that each Doppler gives. `scores` [slot, Doppler] is a pair's log-likelihood, averaged over the lags.
struct DopplerScores {
  View<const double> magnitude, error;
  Index count, lags;
  View<const float> deficits;
  Index dopplers;
  View<float> scores;
  FASTCHAN_FIELDS(DopplerScores, magnitude, error, count, lags, deficits, dopplers, scores)

  void check(Needs& needs) const {
    needs.that(dopplers % 16 == 0, "dopplers is a multiple of 16");
    needs.length(magnitude, count * lags);
    needs.length(error, count * lags);
    needs.length(deficits, lags * dopplers);
    needs.length(scores, count * dopplers);
  }
};

}  // namespace fastchan
