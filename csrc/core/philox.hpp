// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"), one counter a lane.
#pragma once

#include "core/elementary.hpp"

namespace fastchan::FASTCHAN_LEVEL {

struct Block {
  Words word[4];
};

// Independent blocks go through the rounds together, which hides the multiplier's latency.
template <int kCount>
FASTCHAN_INLINE void philox(std::uint64_t key, Block (&blocks)[kCount]) {
  Wide words[kCount][4][kWideParts];
  FASTCHAN_UNROLL
  for (int i = 0; i < 4 * kCount; ++i) {
    FASTCHAN_UNROLL
    for (int part = 0; part < kWideParts; ++part) words[i / 4][i % 4][part] = widen(blocks[i / 4].word[i % 4], part);
  }
  auto key0 = static_cast<std::uint32_t>(key), key1 = static_cast<std::uint32_t>(key >> 32);
  FASTCHAN_UNROLL
  for (int round = 0; round < 10; ++round) {
    FASTCHAN_UNROLL
    for (int i = 0; i < kCount * kWideParts; ++i) {
      auto& word = words[i / kWideParts];
      const int part = i % kWideParts;
      Wide high0, low0, high1, low1;
      multiply_wide(word[0][part], 0xD2511F53, high0, low0);
      multiply_wide(word[2][part], 0xCD9E8D57, high1, low1);
      word[0][part] = high1 ^ word[1][part] ^ key0;
      word[1][part] = low1;
      word[2][part] = high0 ^ word[3][part] ^ key1;
      word[3][part] = low0;
    }
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  FASTCHAN_UNROLL
  for (int i = 0; i < 4 * kCount; ++i) blocks[i / 4].word[i % 4] = narrow(words[i / 4][i % 4]);
}

enum class Purpose : std::uint8_t {
  kNoise,
  kGaussianFading,
  kSinusoids,
  kLineOfSight,
  kImpairments,
  kRays,
  kWaveformNoise,
  kReplacedNoise,
  kFields
};

// The counters of elements first, first + 1, ... of one row of draws. Slots stay below 2^56.
FASTCHAN_INLINE Block counters(Purpose purpose, Index slot, Index row, Index first) {
  const auto top = static_cast<std::uint32_t>(slot >> 32) | static_cast<std::uint32_t>(purpose) << 24;
  return {{bit_cast<Words>(lane_numbers()) + static_cast<std::uint32_t>(first),
           Words{} + static_cast<std::uint32_t>(row), Words{} + static_cast<std::uint32_t>(slot), Words{} + top}};
}

FASTCHAN_INLINE Block draw(std::uint64_t key, const Block& counter) {
  Block blocks[1] = {counter};
  philox(key, blocks);
  return blocks[0];
}

// Uniform within +-1/2.
FASTCHAN_INLINE Floats centered(Words word) { return to_floats(bit_cast<Ints>(word)) * 0x1p-32F; }

// A complex Gaussian of unit power from half a block, by Box and Muller.
FASTCHAN_INLINE Complex gaussian(const Block& block, int half) {
  const Floats uniform = to_floats(bit_cast<Ints>(block.word[2 * half] >> 1 | 1U)) * 0x1p-31F;
  return phasor(block.word[2 * half + 1]) * root(minus_log(uniform));
}

}  // namespace fastchan::FASTCHAN_LEVEL
