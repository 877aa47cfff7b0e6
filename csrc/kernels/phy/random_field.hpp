// Random fields over a plane, which can be read anywhere: sums of plane waves, one field a lane.
#pragma once

#include "core/philox.hpp"
#include "core/rows.hpp"
#include "jobs/rays.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// Uniform within (0, 1).
FASTCHAN_INLINE Floats uniform_of(Words word) { return to_floats(bit_cast<Ints>(word >> 8 | 1U)) * 0x1p-24F; }

// The phase in turns at (x, y) of a plane wave. With a uniform `share` and `heading`, its wave number is a draw from
// the spectrum of exp(-distance), in which a share 1 / sqrt(1 + k^2) lies beyond k.
FASTCHAN_INLINE Floats wave_phase(Floats share, Words heading, Doubles x, Doubles y) {
  // Back ends round float32 differently, which far from the origin would give each its own field.
  const ExactPhasor wave(to_doubles(centered(heading)));
  const Doubles own = to_doubles(share), number = root((1.0 - own) * (1.0 + own)) / (own * 6.283185307179586);
  return to_floats(part_turn(number * (wave.cosine * x + wave.sine * y)));
}

// The waves have Gaussian amplitudes, so at any place the field is exactly Gaussian, and over draws its correlation is
// exactly exponential. More waves bring each single field closer to that. The counter's first word numbers the field.
template <int kWaves>
FASTCHAN_INLINE Complex field_at(std::uint64_t key, Block counter, Doubles x, Doubles y) {
  static_assert(kWaves % 2 == 0 && kWaves <= 256);
  counter.word[0] <<= 8;
  Complex sum{};
  for (int wave = 0; wave < kWaves; wave += 2) {
    Block random[2] = {counter, counter};
    FASTCHAN_UNROLL
    for (int i = 0; i < 2; ++i) random[i].word[0] += static_cast<std::uint32_t>(wave + i);
    philox(key, random);
    FASTCHAN_UNROLL
    for (int i = 0; i < 2; ++i) {
      const Words(&words)[4] = random[i].word;
      const Floats share = lesser((uniform_of(words[0]) + static_cast<float>(wave + i)) * (1.0F / kWaves), splat(1));
      sum = phasor(wave_phase(share, words[1], x, y) + centered(words[2])) *
                root(minus_log(uniform_of(words[3])) * (1.0F / kWaves)) +
            sum;
    }
  }
  return sum;
}

// With so many, the deviation of one field over a wide area is within about 4% of 1.
constexpr int kWideFieldWaves = 128;

inline Plan plan(const SampleFields& job) {
  return {ceil_div(job.scales.size, kLanes), 0, Index{30} * kWideFieldWaves};
}

FASTCHAN_INLINE void run(const SampleFields& job, Index item, Scratch /*unused*/) {
  const Index first = item * kLanes, size = lesser(Index{kLanes}, job.scales.size - first);
  Block counter{};
  Doubles x = 0.0, y = 0.0;
  for (int lane = 0; lane < size; ++lane) {
    Index point = first + lane;
    const Index field = job.first_field + peel(point, job.num_fields);
    const Block own = counters(Purpose::kFields, job.worlds[point], job.series[point], field);
    for (int i = 0; i < 4; ++i) set(counter.word[i], lane, get(own.word[i], 0));
    set(x, lane, job.places[2 * point] / job.scales[first + lane]);
    set(y, lane, job.places[2 * point + 1] / job.scales[first + lane]);
  }
  store_complex(job.out + 2 * first, field_at<kWideFieldWaves>(job.key, counter, x, y), size);
}

}  // namespace fastchan::FASTCHAN_LEVEL
