// Decides what an occasion holds: which delays are our user's, whether it sent at all, which antennas hear it, and
// whether its noise was smoothed away. On one link, running means of the earlier occasions sharpen each decision.
#pragma once

#include "kernels/estimation/smoothing.hpp"
#include "kernels/estimation/tone_noise.hpp"

namespace fastchan::FASTCHAN_LEVEL {

constexpr float kMemory = 32, kSpectrumMemory = 256;  // occasions
constexpr int kRefresh = 8;          // occasions between readings of the running means, once there are so many
constexpr float kTaperBlur = 0.42F;  // the variance of one path's bins

// Otherwise the floor of a spectrum is chiefly that of what fills the gaps.
FASTCHAN_INLINE bool is_dense(const ToneGrid& grid) { return 10 * grid.tones > 9 * grid.size; }

// Bins from `first` to `last`, counted from delay 0 without wrapping.
struct Window {
  Index first, last;
  bool is_shared;
};

FASTCHAN_INLINE bool is_peak(const Spectrum& spectrum, Index bin, float limit) {
  const float own = spectrum.at(bin);
  return own > limit && own >= spectrum.near[wrapped(bin, spectrum.size)];
}

// Our user's strongest path, with those near delay 0 preferred. Returns whether there is one.
FASTCHAN_INLINE bool find_anchor(const ToneGrid& grid, const Spectrum& spectrum, float limit, Index& anchor) {
  float best = 0;
  anchor = 0;
  for (auto bin = -static_cast<Index>(grid.early + 1); bin <= static_cast<Index>(grid.late + 1); ++bin) {
    const float away = static_cast<float>(bin * bin) / (0.05F * grid.late * grid.late + 1);
    const float worth = spectrum.at(bin) / (1 + away * away);
    if (!is_peak(spectrum, bin, limit) || worth <= best) continue;
    best = worth;
    anchor = bin;
  }
  return best > 0;
}

// The first bin after our user's paths, and the power of the cluster that follows it over theirs; 0 if there is none.
struct Boundary {
  Index bin;
  float share;
};

// A channel's power falls away with delay, at a rate that its own spread sets. So ours ends before the first cluster,
// about a cyclic shift or more from `anchor`, that is `doubt` times stronger than that allows and has the `least`
// share.
FASTCHAN_INLINE Boundary next_user(const ToneGrid& grid, const Spectrum& spectrum, float level, float limit,
                                   Index anchor, float doubt, float least) {
  // The walk goes round the circle, up to where our own paths might begin.
  const Index end = spectrum.size + lesser(anchor, Index{0}) -
                    static_cast<Index>(greater(0.6F * grid.shift + grid.early - 0.3F * grid.reach, 3.0F));
  float power = 0, moment = 0, square = 0;
  for (Index bin = anchor - 2 - static_cast<Index>(grid.shift / 4); bin < end; ++bin) {
    if (spectrum.at(bin) <= limit) continue;
    const auto delay = static_cast<float>(bin - anchor);
    if (delay >= greater(0.7F * grid.shift, 3.0F) && is_peak(spectrum, bin, limit)) {
      Index valley = bin - 1;
      float own = power, own_moment = moment, own_square = square;
      for (; valley > anchor + 1 && spectrum.at(valley - 1) < spectrum.at(valley); --valley) {
        const float part = spectrum.at(valley) > limit ? (spectrum.at(valley) - level) / spectrum.mean : 0;
        const auto at = static_cast<float>(valley - anchor);
        own -= part;
        own_moment -= part * at;
        own_square -= part * at * at;
      }
      own = greater(own, 1e-6F * power + 1e-12F);
      const float mean = own_moment / own, reaches = delay / grid.reach;
      const float spread = __builtin_sqrtf(greater(own_square / own - mean * mean - kTaperBlur, 1e-6F));
      // Within a cyclic prefix any channel may have a strong echo. Whole prefixes further on are where users are put.
      float allowed = greater(get(decay(splat(delay / (4 * spread))), 0), reaches < 0.85F ? 0.3F : 0.0F);
      if (__builtin_fabsf(reaches - __builtin_roundf(reaches)) > 0.3F) {
        allowed = greater(allowed, 0.003F);
      } else if (reaches > 1.5F) {
        allowed = lesser(allowed, 0.015F / doubt);
      }
      float cluster = 0;
      for (Index i = bin - 1; i <= bin + greater(static_cast<Index>(grid.reach / 8), Index{1}); ++i)
        cluster += spectrum.is_path(i, limit) ? (spectrum.at(i) - level) / spectrum.mean : 0;
      const bool is_apart = spectrum.at(valley) - 3 * level < 0.05F * greater(spectrum.at(anchor), spectrum.at(bin));
      if (is_apart && cluster > greater(doubt * allowed, least) * own) return {valley, cluster / own};
    }
    const float part = (spectrum.at(bin) - level) / spectrum.mean;
    power += part;
    moment += part * delay;
    square += part * delay * delay;
  }
  return {anchor, 0};
}

FASTCHAN_INLINE Window own_delays(const ToneGrid& grid, const Spectrum& spectrum, float level, float limit,
                                  Index anchor, float doubt) {
  Boundary end = grid.shift > 0 ? next_user(grid, spectrum, level, limit, anchor, doubt, 5 * kArtefacts) : Boundary{};
  if (end.share == 0) return {0, spectrum.size - 1, false};
  // Once the comb is known to be shared, an earlier cluster that is about as strong is a user too.
  const Boundary earlier = next_user(grid, spectrum, level, limit, anchor, 0.5F, lesser(end.share, 1.0F) / 3);
  end = earlier.share > 0 && earlier.bin < end.bin ? earlier : end;
  const float guard = 0.25F * lesser(static_cast<float>(end.bin - anchor), grid.reach);
  // Ours begin after a gap in the paths, or else at a valley a quarter of the way to the next user.
  Index first = anchor - 1;
  for (float gap = 0; static_cast<float>(anchor - first) <= guard && gap < grid.shift / 4; --first)
    gap = spectrum.at(first) > limit ? 0 : gap + 1;
  while (first > anchor - spectrum.size / 4 && spectrum.at(first - 1) < spectrum.at(first)) --first;
  return {first, end.bin, true};
}

// A user who is alone on the comb is ours however late it is, unless it lies at a cyclic shift. One slot's strongest
// path may be far from its first.
FASTCHAN_INLINE Index anchor_of(const ToneGrid& grid, const Spectrum& spectrum, float level, float limit,
                                bool has_lasted) {
  Index anchor = 0;
  if (grid.shift == 0 || find_anchor(grid, spectrum, limit, anchor)) return anchor;
  const float shifts = static_cast<float>(spectrum.peak) / grid.shift, between = shifts - __builtin_floorf(shifts);
  const Index peak = spectrum.peak - (2 * spectrum.peak > spectrum.size ? spectrum.size : 0);
  const bool is_alone = next_user(grid, spectrum, level, limit, peak, 3, 0.01F).share == 0;
  const float after = (has_lasted ? 0.14F : 0.35F) * grid.reach, before = (has_lasted ? 0.12F : 0.2F) * grid.reach;
  return is_alone && between * grid.shift > after && (1 - between) * grid.shift > before ? peak : 0;
}

// What is kept from one occasion to the next: kMemoryHead numbers, then running means.
struct Memory {
  enum Place : std::uint8_t {
    kCount,
    kTurn,
    kHeard,
    kLogMean,
    kLogSquare,
    kAnchor,
    kFirst,
    kLast,
    kVerdict,
    kShelf,
    kTails,
    kStreak
  };
  Pointer<float> head, spectra, antennas;
};

// The noise of all the delays before the paths, which a slot shows more closely than that of its shelf.
template <class Bins>
FASTCHAN_INLINE float before_paths(Bins steps, Index size, const Shelf& shelf) {
  return mean_over(steps, size, shelf.first + shelf.count - size / 3, size / 3);
}

// The running mean of spectra that are each scaled to a power of 1, and the decisions that it supports.
FASTCHAN_INLINE void pool_spectra(const Findings& found, Index slot, const Memory& memory, float mean,
                                  Spectrum pooled) {
  const Pointer<float> head = memory.head, steps = memory.spectra + found.grid.size;
  const Index size = found.grid.size;
  const float count = head[Memory::kCount] = lesser(head[Memory::kCount] + 1, kSpectrumMemory), rate = 1 / count;
  const Pointer<const float> own = found.spectra + 2 * slot * size;
  for (Index i = 0; i < 2 * size; ++i) memory.spectra[i] += rate * (own[i] / mean - memory.spectra[i]);
  if (count > kRefresh && ++head[Memory::kTurn] < kRefresh) return;
  head[Memory::kTurn] = 0;
  pooled.read(memory.spectra);
  // Occasions of unequal SNR count for less than a look each.
  const float most = static_cast<float>(found.levels[slot * kColumns + kLooks]) * (1 + count) / 2,
              looks = looks_shown(pooled, most);
  const Floor whole = find_floor(pooled, looks);
  const float limit = greater(pooled.path_limit(whole.level, looks), kRipple * whole.level);
  const Index anchor = anchor_of(found.grid, pooled, whole.level, limit, count > 2);
  const Window window = own_delays(found.grid, pooled, whole.level, limit, anchor, 1 + 2 * rate);
  head[Memory::kAnchor] = static_cast<float>(anchor);
  head[Memory::kFirst] = static_cast<float>(window.first);
  head[Memory::kLast] = static_cast<float>(window.last);

  // A floor that stays from symbol to symbol, or keeps its ripple, is another cell's SRS or else the tails of channels.
  const bool has_steps = found.levels[slot * kColumns + kBetweenSymbols] < kInfinity;
  const bool is_signal = has_steps ? count > kRefresh && whole.level > 1.25F * mean_over(steps, size, 0, size)
                                   : looks < lesser(most, kRippleLooks);
  const bool is_wide = is_wide_floor(found.grid, whole), is_measured = is_dense(found.grid);
  int verdict = is_measured && is_signal && is_wide ? kInterference : 0;
  head[Memory::kTails] = is_measured && !is_wide && (is_signal || whole.shape != kWhite) ? 1 : 0;
  // Other users' frequency offsets show between the symbols, which then do not show the noise either.
  if (head[Memory::kTails] != 0 && window.is_shared) {
    float least = kHuge;
    for (Index i = 0; i < size; i += 2) least = lesser(least, mean_over(steps, size, i, 3));
    verdict = least < 0.8F * quantile(most, -3) * mean_over(steps, size, 0, size) ? kNoiseUnknown : 0;
  }
  if (is_measured && is_smoothed(pooled, steps, looks < most ? kUneven : whole.shape, most)) {
    const Shelf shelf(pooled);
    const float level = mean_over(steps, size, shelf.first, shelf.count), outer = steps[wrapped(shelf.first, size)];
    const bool is_level = greater(outer, level) < 1.3F * quantile(most, 2) * lesser(outer, level);
    // A real receiver puts skirts on its paths too, but they do not fall as far as heavy smoothing does.
    if (is_level || level > 40 * far_from_paths(pooled)) verdict = kSmoothed | (is_level ? 0 : kNoiseUnknown);
    head[Memory::kShelf] = level / before_paths(steps, size, shelf);
  }
  head[Memory::kVerdict] = static_cast<float>(verdict);
}

// Whether the user was heard so well that no fade would hide it. `strength` is over the least that is heard.
FASTCHAN_INLINE bool was_strong(const Memory& memory, float strength) {
  const Pointer<float> head = memory.head;
  if (strength > 1) {
    const float count = head[Memory::kHeard] = lesser(head[Memory::kHeard] + 1, kMemory);
    const float nepers = -get(minus_log(splat(strength)), 0);
    head[Memory::kLogMean] += (nepers - head[Memory::kLogMean]) / count;
    head[Memory::kLogSquare] += (nepers * nepers - head[Memory::kLogSquare]) / count;
  }
  const float mean = head[Memory::kLogMean];
  return mean * mean > 1 + 4 * (head[Memory::kLogSquare] - mean * mean);
}

// How far our user's strongest path, or all its delays together, stand above the noise, over the least that is clear.
FASTCHAN_INLINE float strength_of(const Spectrum& spectrum, const Window& window, float noise, float looks) {
  float peak = spectrum.bins[spectrum.peak], mean = spectrum.mean;
  const Index count = window.last - window.first + 1;
  if (window.is_shared) {
    peak = 0;
    for (Index bin = window.first; bin <= window.last; ++bin)
      peak = greater(peak, is_peak(spectrum, bin, 0) ? spectrum.at(bin) : 0);
    mean = mean_over(spectrum.bins, spectrum.size, window.first + 2, greater(count - 4, Index{1}));
  }
  return greater(peak / spectrum.path_limit(noise, looks),
                 (mean / noise - 1) / (quantile(looks * static_cast<float>(count) / 2, kAlarm) - 1));
}

// An antenna is dead if it shows no signal, and lies further under the best one than fading can hold it for so long.
FASTCHAN_INLINE void find_dead(const Findings& found, Index slot, const Memory* memory) {
  const Pointer<const float> own = found.by_antenna + 2 * slot * found.rx;
  const float count = memory != nullptr ? memory->head[Memory::kHeard] : 1;
  float best = 0;
  for (Index rx = 0; rx < found.rx; ++rx) {
    if (own[2 * rx + 1] == 0) continue;
    if (memory != nullptr) memory->antennas[rx] += (own[2 * rx] - memory->antennas[rx]) / count;
    best = greater(best, memory != nullptr ? memory->antennas[rx] : own[2 * rx]);
  }
  for (Index rx = 0; rx < found.rx; ++rx) {
    const float ratio = memory != nullptr ? memory->antennas[rx] : own[2 * rx];
    const float error = own[2 * rx + 1] / __builtin_sqrtf(count);
    if (error > 0 && ratio < 1 + 5 * error && 5 * error < 2e-3F * count * (best - 1))
      found.left_out[slot * found.rx + rx] = kDeadAntenna;
  }
}

FASTCHAN_INLINE void judge(const JudgeOccasions& job, Index slot, const Memory* memory, Spectrum spectrum,
                           const Spectrum& pooled) {
  const Findings& found = job.found;
  const ToneGrid& grid = found.grid;
  const Index size = grid.size;
  const Pointer<double> levels = found.levels + slot * kColumns;
  const Pointer<const float> steps = found.spectra + (2 * slot + 1) * size;
  std::uint8_t& flags = found.flags[slot];
  spectrum.read(found.spectra + 2 * slot * size);
  if (!(spectrum.mean > 1e-30F)) {
    flags = kMissing;
    for (Index rx = 0; rx < found.rx; ++rx) found.left_out[slot * found.rx + rx] = 0;
    return;
  }
  const auto looks = static_cast<float>(levels[kLooks]), floor = static_cast<float>(levels[kFloor]);
  const auto shape = static_cast<FloorShape>(levels[kFloorShape]);
  const float level = shape == kWhite ? floor : lesser(floor, static_cast<float>(levels[kNoise]));
  const float limit = spectrum.path_limit(level, looks);
  const bool looks_smoothed = is_dense(grid) && is_smoothed(spectrum, steps, shape, looks);
  if (memory != nullptr) {  // a receiver that starts to smooth makes the past useless
    float& streak = memory->head[Memory::kStreak];
    streak = looks_smoothed ? streak + 1 : 0;
    const bool is_known = (static_cast<int>(memory->head[Memory::kVerdict]) & kSmoothed) != 0;
    if (streak == kRefresh && !is_known) memory->head[Memory::kCount] = 0;
  }
  if (memory != nullptr && spectrum.bins[spectrum.peak] > limit)
    pool_spectra(found, slot, *memory, spectrum.mean, pooled);
  const bool is_pooled = memory != nullptr && memory->head[Memory::kCount] > 1;
  const auto kept = [&](Memory::Place place) { return static_cast<Index>(memory->head[place]); };

  auto verdict = static_cast<int>(is_pooled ? kept(Memory::kVerdict) : (looks_smoothed ? kSmoothed : 0));
  Window window{};
  if ((verdict & kSmoothed) != 0) {
    const Shelf shelf(spectrum);
    window = {shelf.first, shelf.first + shelf.count + 2 + size / 12, false};
    levels[kNoise] = levels[kFloor] = is_pooled ? memory->head[Memory::kShelf] * before_paths(steps, size, shelf)
                                                : mean_over(steps, size, shelf.first, shelf.count);
    for (Index i = 0; i < grid.tones; ++i) found.tone_noise[slot * grid.tones + i] = 1;
    report_tone_noise(found, slot);
  } else {
    const Index anchor = is_pooled ? kept(Memory::kAnchor) : anchor_of(grid, spectrum, level, limit, false);
    window = own_delays(grid, spectrum, level, limit, anchor, 3);
    if (is_pooled && kept(Memory::kLast) - kept(Memory::kFirst) + 1 < size)
      window = {kept(Memory::kFirst), window.is_shared ? lesser(window.last, kept(Memory::kLast)) : kept(Memory::kLast),
                true};
    // Our user's other ports are known to be there.
    if (const Index share = size / job.sharing; window.last - window.first >= share && job.sharing > 1)
      window = {anchor - share / 4, anchor - share / 4 + share - 1, true};
    for (Index bin = window.last + 1; bin < window.first + size; ++bin)
      verdict |= is_peak(spectrum, bin, limit) ? kOtherUsers : 0;
    const bool is_tails = is_pooled && kept(Memory::kTails) != 0, has_steps = levels[kBetweenSymbols] < kInfinity;
    if ((verdict & kInterference) != 0) levels[kNoise] = greater(levels[kNoise], levels[kFloor]);
    if (is_tails) levels[kNoise] = lesser(levels[kNoise], levels[kBetweenSymbols]);
    verdict |= !has_steps && (verdict & kInterference) == 0 &&
                       (is_tails || (is_dense(grid) ? shape != kWhite : shape == kCrowded))
                   ? kNoiseUnknown
                   : 0;
  }
  found.window[2 * slot] = static_cast<std::int32_t>(wrapped(window.first, size));
  found.window[2 * slot + 1] = static_cast<std::int32_t>(lesser(window.last - window.first + 1, size));

  const float strength = strength_of(spectrum, window, static_cast<float>(levels[kNoise]), looks);
  const bool is_expected = memory == nullptr || was_strong(*memory, strength);
  flags |= verdict | (strength <= 1 && is_expected && (verdict & kNoiseUnknown) == 0 ? kMissing : 0);
  if (strength > 1 && found.rx > 1) find_dead(found, slot, memory);
  for (Index rx = 0; rx < found.rx; ++rx) flags |= found.left_out[slot * found.rx + rx];
}

inline Plan plan(const JudgeOccasions& job) {
  const Index cost = 200 + 3 * job.found.grid.size, bytes = 8 * Spectrum::floats(job.found.grid.size);
  return job.memory.given() ? Plan{1, bytes, job.found.count * cost} : Plan{job.found.count, bytes, cost};
}

FASTCHAN_INLINE void run(const JudgeOccasions& job, Index item, Scratch scratch) {
  const Index size = job.found.grid.size;
  const Spectrum own = Spectrum::take(scratch, size), pooled = Spectrum::take(scratch, size);
  const bool follows = job.memory.given();
  const Memory memory =
      follows ? Memory{job.memory + 0, job.memory + kMemoryHead, job.memory + (kMemoryHead + 2 * size)} : Memory{};
  for (Index slot = follows ? 0 : item; slot < (follows ? job.found.count : item + 1); ++slot)
    judge(job, slot, follows ? &memory : nullptr, own, pooled);
}

}  // namespace fastchan::FASTCHAN_LEVEL
