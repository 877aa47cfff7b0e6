// Which tones hold more than the others' noise: single ones are spurs, and groups of them interference.
#pragma once

#include "kernels/estimation/noise_floor.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// Interference is often the same on all symbols, which then count for less than a look each.
FASTCHAN_INLINE float tone_looks(const Findings& found, Index slot) {
  return static_cast<float>(found.levels[slot * kColumns + kLooks]) * static_cast<float>(1 + found.symbols) / 2;
}

// Sets `tone_noise` from the power [tone] that the channel leaves unexplained. Returns that of a clean tone.
FASTCHAN_INLINE float find_tone_noise(const Findings& found, Index slot, Slice<float> power) {
  constexpr float kDeviate = 4.75F;  // a false alarm in 1e6
  const Index tones = found.grid.tones, group = found.grid.group;
  const float looks = tone_looks(found, slot), spur = quantile(looks, kDeviate);
  const Pointer<float> out = found.tone_noise + slot * tones;
  for (Index i = tones; i < round_up(tones, kPadding); ++i) power[i] = kHuge;
  float level = percentile(power, tones, 0.25F) / quantile(looks, kQuartile);
  // A group is judged without its loudest tone, which may be a spur.
  const float jammed = quantile(looks * static_cast<float>(group - 1), kDeviate);
  for (int round = 0; round < 2; ++round) {
    float clean = 0, count = 0, loudest = 0, loudest_rest = 0;
    for (Index first = 0; first < tones; first += group) {
      const Index end = lesser(first + group, tones), start = greater(end - group, Index{0});
      float rest = 0, most = 0, quiet = 0;
      for (Index i = start; i < end; ++i) {
        rest += lesser(most, power[i]);
        most = greater(most, power[i]);
      }
      const auto size = static_cast<float>(end - start);
      loudest = greater(loudest, most);
      loudest_rest = greater(loudest_rest, rest);
      if (rest <= jammed * level * (size - 1) && most <= spur * level && start == first) {
        for (Index i = first; i < end; ++i) out[i] = 1;
        clean += rest + most;
        count += size;
        continue;
      }
      for (Index i = start; i < end; ++i) quiet += power[i] <= spur * level ? 1 : 0;
      // Loud interference leaves no tone quiet, and several spurs do.
      const bool are_spurs = quiet >= size / 3 && rest > 4 * spur * level * (size - 1);
      const bool is_jammed = rest > jammed * level * (size - 1) && !are_spurs;
      const float own =
          is_jammed ? (most > spur * rest / (size - 1) ? rest / (size - 1) : (rest + most) / size) : level;
      for (Index i = first; i < end; ++i) {
        const bool is_spur = power[i] > spur * own;
        out[i] = is_spur ? -power[i] / level : own / level;
        clean += is_spur || is_jammed ? 0 : power[i];
        count += is_spur || is_jammed ? 0 : 1;
      }
    }
    if (round == 0 && count > 0) level = clean / count + 1e-37F;
    // As a rule all tones are clean by both levels, and a second round would find the same.
    if (count == static_cast<float>(tones) && loudest <= spur * level &&
        loudest_rest <= jammed * level * static_cast<float>(lesser(group, tones) - 1))
      break;
  }
  return level;
}

// Writes what `tone_noise` says into the flags and the resource blocks. Spurs are left out of those.
FASTCHAN_INLINE void report_tone_noise(const Findings& found, Index slot) {
  const ToneGrid& grid = found.grid;
  int flags = 0;
  for (Index rb = 0; rb < grid.rbs; ++rb) {
    float sum = 0;
    for (Index i = grid.rb_edges[rb]; i < grid.rb_edges[rb + 1]; ++i) {
      const float ratio = found.tone_noise[slot * grid.tones + i];
      flags |= ratio < 0 ? kSpur : (ratio > 1 ? kInterference : 0);
      sum += greater(ratio, 1.0F);
    }
    found.by_rb[(2 * slot + 1) * grid.rbs + rb] = sum / static_cast<float>(grid.rb_edges[rb + 1] - grid.rb_edges[rb]);
  }
  found.flags[slot] = (found.flags[slot] & ~(kSpur | kInterference)) | flags;
}

}  // namespace fastchan::FASTCHAN_LEVEL
