// Makes an occasion what a receiver would have had with our user alone, on every tone of the grid, in white noise.
//
// Over a block of tones the samples y have the covariance R = own + others + noise: the first two follow from the
// delay spectrum, and the third is diagonal. With n a fresh draw of white noise of variance s, the result is
// n + (own + s I) R^-1 (y - n). So what is ours is kept with its noise, and all else is replaced by n.
#pragma once

#include "core/philox.hpp"
#include "kernels/estimation/tone_noise.hpp"

namespace fastchan::FASTCHAN_LEVEL {

constexpr float kEmptied =
    30;  // over the noise: the least prior on delays that are not ours, so that all of them is replaced
constexpr float kLoading = 1e-5F;  // of the paths' power: the least noise that float32 can factor R with

constexpr Index kStreams = 4;  // repaired together, so that each entry of a matrix is loaded once for all

// On the paths' power, which the taper reads chiefly from the middle of the band, and which gaps lessen.
FASTCHAN_INLINE float margin_of(const ToneGrid& grid) {
  const float sparseness = static_cast<float>(grid.size) / static_cast<float>(grid.tones);
  return 4 * sparseness * sparseness;
}

// Lags are kept from -half to half, so that consecutive tones load at once.
FASTCHAN_INLINE Index half_lags(const ToneGrid& grid) { return round_up(grid.block_span, kPadding) + kPadding; }

inline Plan plan(const RepairOccasions& job) {
  const ToneGrid& grid = job.found.grid;
  const Index width = round_up(grid.block, kPadding), tones = round_up(grid.tones, kPadding);
  const Index floats = Spectrum::floats(grid.size) + 8 * half_lags(grid) + (4 * (grid.block + kStreams) + 5) * width +
                       2 * tones + 2 * kStreams * (round_up(grid.block_span, kPadding) + kPadding);
  return {job.found.count, 4 * floats, grid.tones * grid.block * (grid.block + 12 * job.found.rows()) / 10};
}

// The sum over rows `first` to `end` of `rows`, each times its entry in row `by` of `factors`.
FASTCHAN_INLINE Complex combine(const Rows& rows, Index first, Index end, Index column, const Rows& factors, Index by) {
  Complex by_re{}, by_im{};
  for (Index row = first; row < end; ++row) {
    const Complex entry = rows.lanes(row, column);
    by_re = entry * splat(factors.re(by, row)) + by_re;
    by_im = entry * splat(factors.im(by, row)) + by_im;
  }
  return {by_re.re - by_im.im, by_re.im + by_im.re};
}

// For each stream, the sum of `entry_at(k)` from `first` to `end` times its factors, which are rows from `by` on.
template <class Entry, class Put>
FASTCHAN_INLINE void combine_streams(Entry entry_at, Index first, Index end, const Rows& factors, Index by, Put put) {
  Complex sums[kStreams] = {};
  for (Index k = first; k < end; ++k) {
    const Complex entry = entry_at(k);
    FASTCHAN_UNROLL
    for (Index s = 0; s < kStreams; ++s) add_product(sums[s], entry, factors.re(by + s, k), factors.im(by + s, k));
  }
  FASTCHAN_UNROLL
  for (Index s = 0; s < kStreams; ++s) put(s, sums[s]);
}

// Row 0 of `lags` for our user's paths, and row 1 for all, each path spread evenly over its bin. Over `unit`.
FASTCHAN_INLINE void find_lags(const Findings& found, Index slot, const Spectrum& spectrum, float unit,
                               const Rows& lags) {
  const Pointer<const double> levels = found.levels + slot * kColumns;
  const Index size = spectrum.size, half = lags.width / 2;
  // Gaps and other users raise the floor with signal. Bad tones raise it with what must not pass for paths.
  const bool holds_signal = found.grid.tones < size || found.window[2 * slot + 1] < size;
  const auto level =
      static_cast<float>(holds_signal ? lesser(levels[kFloor], kRipple * levels[kNoise]) : levels[kFloor]);
  // A path that the prior lacks cannot fill a gap, and would stay as weak as the gaps make it look.
  const float limit = found.grid.tones < size ? lesser(3 * level, 0.5F * spectrum.bins[spectrum.peak])
                                              : spectrum.path_limit(level, static_cast<float>(levels[kLooks]));
  const float whole = static_cast<float>(size);
  const bool smoothed = (found.flags[slot] & kSmoothed) != 0;
  // Tones with gaps between them tell apart only as many delays as they are.
  const Index seen = found.grid.tones < size ? 3 * found.grid.tones / 4 : size;
  // The gaps make images of the paths far from delay 0, which may be a little stronger than they are.
  Index centre = 0;
  float best = 0;
  for (Index bin = 0; bin < size && seen < size; ++bin) {
    const float worth = spectrum.bins[bin] * (1 - 1.5F * static_cast<float>(lesser(bin, size - bin)) / whole);
    centre = worth > best ? bin : centre;
    best = greater(best, worth);
  }
  fill(lags.data, 4 * lags.width, 0);
  for (Index bin = 0; bin < size; ++bin) {
    const bool is_inside = wrapped(bin - found.window[2 * slot], size) < found.window[2 * slot + 1];
    const bool is_path =
        spectrum.is_path(bin, limit) && wrapped(wrapped(bin - centre, size) + seen / 3 - size, size) < seen;
    const bool is_ours = is_inside || (smoothed && is_path);
    if (is_ours && !is_path) continue;
    const float measured = is_path ? margin_of(found.grid) * greater(spectrum.bins[bin] - level, 0.0F) : 0;
    const float power = (is_ours ? measured : measured + kEmptied * level) / (unit * whole);
    const Index row = is_ours ? 0 : 1;
    const auto step = static_cast<std::uint32_t>((static_cast<std::uint64_t>(size - bin) << 32) / size);
    for (Index lag = 0; lag < half; lag += kLanes) {
      const Words phase = (bit_cast<Words>(lane_numbers()) + static_cast<std::uint32_t>(lag)) * step;
      lags.put(row, half + lag, phasor(phase) * splat(power) + lags.lanes(row, half + lag));
    }
  }
  for (Index lag = 0; lag < half; lag += kLanes) {
    const Floats turns = (places_from(lag) + 1e-6F) / (2 * whole), box = phasor(turns).im / (6.28318531F * turns);
    lags.put(1, half + lag, (lags.lanes(0, half + lag) + lags.lanes(1, half + lag)) * box);
    lags.put(0, half + lag, lags.lanes(0, half + lag) * box);
  }
  for (Index row = 0; row < 2; ++row) {
    for (Index lag = 1; lag < half; ++lag) {
      lags.re(row, half - lag) = lags.re(row, half + lag);
      lags.im(row, half - lag) = -lags.im(row, half + lag);
    }
  }
}

// R^-1 = W^H D^-1 W for one block of tones, with W lower triangular. It is kept until R changes.
struct Inverse {
  Rows upper, lower;                              // `upper` ends as the transpose of W
  Rows work;                                      // two rows for each stream
  Slice<float> noise, offsets, pivots, diagonal;  // `pivots` is D^-1, and `diagonal` that of R^-1
  Index size;

  // `noise` and `offsets` must be set.
  FASTCHAN_INLINE void factor(const Rows& lags) const {
    const Index half = lags.width / 2;
    fill(diagonal, upper.width, 0);
    fill(pivots, upper.width, 0);
    for (Index i = 0; i < size; ++i) {
      const Index start = i / kLanes * kLanes;
      for (Index k = 0; k < i; ++k) {
        work.re(0, k) = -upper.re(k, i) * pivots[k];
        work.im(0, k) = upper.im(k, i) * pivots[k];
      }
      for (Index j = start; j < round_up(size, kLanes); ++j) {
        const Index lag = half + (j < size ? static_cast<Index>(offsets[i] - offsets[j]) : 0);
        upper.re(i, j) = lags.re(1, lag);
        upper.im(i, j) = lags.im(1, lag);
      }
      upper.re(i, i) += noise[i];
      for (Index j = start; j < size; j += kLanes)
        upper.put(i, j, upper.lanes(i, j) + combine(upper, 0, i, j, work, 0));
      pivots[i] = 1 / greater(upper.re(i, i), 0.5F * noise[i]);
      for (Index j = 0; j <= i; j += kLanes) lower.put(i, j, combine(lower, j, i, j, work, 0));
      lower.re(i, i) = 1;
      for (Index j = 0; j <= i; j += kLanes) add_at(diagonal, j, power_of(lower.lanes(i, j)) * pivots[i]);
    }
    for (Index j = 0; j < size; ++j) {
      for (Index i = j / kLanes * kLanes; i < round_up(size, kLanes); ++i) {
        upper.re(j, i) = i >= j && i < size ? lower.re(i, j) : 0;
        upper.im(j, i) = i >= j && i < size ? lower.im(i, j) : 0;
      }
    }
  }

  // The first row of `work` of each stream becomes R^-1 times itself.
  FASTCHAN_INLINE void solve() const {
    for (Index j = 0; j < size; j += kLanes)
      combine_streams([&](Index k) { return upper.lanes(k, j); }, 0, lesser(j + kLanes, size), work, 0,
                      [&](Index s, Complex sum) { work.put(kStreams + s, j, conjugate(sum) * lanes_at(pivots, j)); });
    for (Index j = 0; j < size; j += kLanes)
      combine_streams([&](Index k) { return lower.lanes(k, j); }, j, size, work, kStreams,
                      [&](Index s, Complex sum) { work.put(s, j, conjugate(sum)); });
  }
};

// Blocks overlap by a third or more, and each answers for the tones in its middle.
struct Blocks {
  Index tones, size, count;

  FASTCHAN_INLINE explicit Blocks(const ToneGrid& grid)
      : tones(grid.tones), size(grid.block), count(ceil_div(3 * (tones - size), 2 * size) + 1) {}
  FASTCHAN_INLINE Index start(Index block) const { return block * (tones - size) / greater(count - 1, Index{1}); }
  FASTCHAN_INLINE Index core(Index block) const {
    return block == 0 ? 0 : (block == count ? tones : (start(block - 1) + start(block) + size) / 2);
  }
};

// Makes `inverse` that of the block from `start`. The tones' noise is rounded to powers of 2, so that it seldom
// changes.
FASTCHAN_INLINE void select_block(const Findings& found, Index slot, Index start, float noise, const Rows& lags,
                                  const Inverse& inverse) {
  bool changed = false;
  for (Index i = 0; i < inverse.size; ++i) {
    const float ratio = found.tone_noise[slot * found.grid.tones + start + i];
    // A spur counts as louder than it is, since none of it may stay.
    const float loud = lesser(ratio < 0 ? -16 * ratio : 1.414F * ratio, 1e3F / noise + 1);
    const float own = noise * bit_cast<float>(bit_cast<std::uint32_t>(loud) & 0x7f800000U);
    const auto offset = static_cast<float>(found.grid.places[start + i] - found.grid.places[start]);
    changed = changed || own != inverse.noise[i] || offset != inverse.offsets[i];
    inverse.noise[i] = own;
    inverse.offsets[i] = offset;
  }
  if (changed) inverse.factor(lags);
}

FASTCHAN_INLINE void run(const RepairOccasions& job, Index slot, Scratch scratch) {
  const Findings& found = job.found;
  const ToneGrid& grid = found.grid;
  const Blocks blocks(grid);
  const Index size = grid.size, width = round_up(grid.block, kPadding), half = half_lags(grid);
  Spectrum spectrum = Spectrum::take(scratch, size);
  const Rows lags = take_rows(scratch, 2, 2 * half);
  const Inverse inverse{take_rows(scratch, grid.block, width),
                        take_rows(scratch, grid.block, width),
                        take_rows(scratch, 2 * kStreams, width),
                        scratch.take<float>(width),
                        scratch.take<float>(width),
                        scratch.take<float>(width),
                        scratch.take<float>(width),
                        grid.block};
  const Rows fresh = take_rows(scratch, kStreams, round_up(grid.block_span, kPadding) + kPadding), work = inverse.work;
  const Slice<float> residual = scratch.take<float>(round_up(grid.tones, kPadding));
  const Slice<float> unseen = scratch.take<float>(round_up(grid.tones, kPadding));
  const Pointer<double> levels = found.levels + slot * kColumns;
  const Pointer<const float> received = found.y + 2 * slot * found.rows() * size;
  const Pointer<float> out = job.out + 2 * slot * found.rows() * size;
  const auto is_used = [&](Index row) {
    return found.left_out[slot * found.rx + row / (found.ports * found.symbols)] == 0;
  };

  spectrum.read(found.spectra + 2 * slot * size);
  const float unit = spectrum.mean + 1e-37F, scale = 1 / __builtin_sqrtf(unit);
  find_lags(found, slot, spectrum, unit, lags);
  const float noise = greater(static_cast<float>(levels[kNoise]) / unit, kLoading * (lags.re(1, half) + 0.1F));
  // Past the last row, streams repeat it.
  const auto load_block = [&](Index first_row, Index start) {
    for (Index s = 0; s < kStreams; ++s) {
      const Pointer<const float> own = received + 2 * lesser(first_row + s, found.rows() - 1) * size;
      for (Index i = 0; i < grid.block; ++i) {
        work.re(s, i) = scale * own[2 * Index{grid.places[start + i]}];
        work.im(s, i) = scale * own[2 * Index{grid.places[start + i]} + 1];
      }
    }
  };
  fill(inverse.noise, width, 0);
  fill(inverse.offsets, width, 0);

  // Paths that the prior lacks pass for noise here, but not between the symbols.
  const double most_noise = greater(levels[kNoise], levels[kBetweenSymbols]);
  // (R^-1 y) over the diagonal of R^-1 is each tone's error when all the others predict it. That takes
  // delays which hold only noise, so it is not measured while any are replaced.
  if (found.window[2 * slot + 1] == size) {
    const float share = 1 / (static_cast<float>(levels[kLooks]) * static_cast<float>(found.symbols));
    fill(residual, grid.tones, 0);
    for (Index block = 0; block < blocks.count; ++block) {
      const Index start = blocks.start(block);
      select_block(found, slot, start, noise, lags, inverse);
      for (Index row = 0; row < found.rows(); ++row) {
        const Index s = row % kStreams;
        if (s == 0) {
          load_block(row, start);
          inverse.solve();
        }
        if (!is_used(row)) continue;
        for (Index i = blocks.core(block) - start; i < blocks.core(block + 1) - start; ++i) {
          const float power = work.re(s, i) * work.re(s, i) + work.im(s, i) * work.im(s, i);
          residual[start + i] += share * power * inverse.noise[i] / inverse.diagonal[i];
        }
      }
    }
    for (Index i = 0; i < grid.tones; ++i) residual[i] += kLeastNoise;
    levels[kNoise] = lesser<double>(unit * find_tone_noise(found, slot, residual), most_noise);
    report_tone_noise(found, slot);
  }

  // Keyed by the slot's own samples, so that the draws do not depend on its place in a batch or on its scale.
  // Only their leading bits count, since machines round the others differently.
  std::uint64_t key = 0;
  for (Index i = 0; i < 16; ++i) {
    const float sample = received[2 * (i % found.rows() * size + grid.places[i % grid.tones])];
    key = key << 4 | (bit_cast<std::uint32_t>(sample) >> 19 & 15U);
  }
  const float deviation = __builtin_sqrtf(static_cast<float>(levels[kNoise]) / unit);
  const Index copies = levels[kBetweenSymbols] < kInfinity ? 1 : found.symbols;
  for (Index block = 0; block < blocks.count; ++block) {
    const Index start = blocks.start(block), origin = grid.places[start],
                span = grid.places[start + grid.block - 1] - origin + 1;
    const Index first = grid.places[blocks.core(block)] - origin;
    const Index end = block + 1 < blocks.count ? grid.places[blocks.core(block + 1)] - origin : span;
    select_block(found, slot, start, noise, lags, inverse);
    for (Index i = blocks.core(block) - start; i < blocks.core(block + 1) - start; ++i) {
      const float own = inverse.noise[i], variance = own * (1 - own * inverse.diagonal[i]);
      unseen[start + i] = own > noise ? greater(variance, 0.0F) * lags.re(0, half) / (lags.re(1, half) + 1e-30F) : 0;
    }
    const auto place = [&](Index i) { return grid.places[start + i] - origin; };
    for (Index first_row = 0; first_row < found.rows(); first_row += kStreams) {
      const Index streams = lesser(kStreams, found.rows() - first_row);
      load_block(first_row, start);
      for (Index s = 0; s < streams; ++s) {
        for (Index i = 0; i < span; i += kLanes) {
          const Block random = draw(key, counters(Purpose::kReplacedNoise, 0, (first_row + s) / copies, origin + i));
          fresh.put(s, i, gaussian(random, 0) * splat(deviation));
        }
        for (Index i = 0; i < grid.block; ++i) {
          work.re(s, i) -= fresh.re(s, place(i));
          work.im(s, i) -= fresh.im(s, place(i));
        }
      }
      inverse.solve();
      for (Index s = 0; s < streams; ++s) {
        for (Index i = 0; i < grid.block; ++i) {
          fresh.re(s, place(i)) += noise * work.re(s, i);
          fresh.im(s, place(i)) += noise * work.im(s, i);
        }
      }
      for (Index i = first; i < end; i += kLanes) {
        combine_streams(
            [&](Index k) { return lags.lanes(0, half + i - place(k)); }, 0, grid.block, work, 0,
            [&](Index s, Complex sum) {
              if (s >= streams) return;
              store_complex(out + 2 * ((first_row + s) * size + origin + i),
                            is_used(first_row + s) ? (fresh.lanes(s, i) + sum) * splat(1 / scale) : Complex{}, end - i);
            });
      }
    }
  }
  for (Index rb = 0; rb < grid.rbs; ++rb) {
    float sum = 0;
    for (Index i = grid.rb_edges[rb]; i < grid.rb_edges[rb + 1]; ++i) sum += unseen[i];
    job.unseen[slot * grid.rbs + rb] =
        sum * unit / (margin_of(grid) * static_cast<float>(grid.rb_edges[rb + 1] - grid.rb_edges[rb]));
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
