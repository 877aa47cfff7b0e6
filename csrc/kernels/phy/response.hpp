// The frequency response, with the receiver's impairments and noise, written once to the output.
#pragma once

#include "kernels/phy/fading.hpp"

namespace fastchan::FASTCHAN_LEVEL {

constexpr int kSteeringBlock = kPadding;
// An item covers this many subcarriers of two receive antennas, which share the steering and a Philox block.
constexpr Index kSubcarriersPerItem = 1024;
// On the GPU, adjacent threads stand in for the lanes of a vector, so that they read and write together.
constexpr int kSharers = kLanes == 1 ? 8 : 1;
constexpr Index kStep = Index{kLanes} * kSharers;
constexpr int kVectorsAtOnce = kLanes == 16 ? 3 : (kLanes == 1 ? 2 : 1);  // each takes eight registers
constexpr Index kResponseTimes = kLanes == 1 ? 1 : 16;

inline Plan plan(const Response& job) {
  const Gains& gains = job.gains;
  const Index vectors = ceil_div(lesser(job.num_summed(), kSubcarriersPerItem), kStep);
  return {job.draws.count * ceil_div(gains.num_times, kResponseTimes) * gains.num_tx * ceil_div(gains.num_rx, 2) *
              ceil_div(job.num_summed(), kSubcarriersPerItem) * kSharers,
          0, lesser(gains.num_times, Index{kResponseTimes}) * (10 + vectors * (40 + gains.num_taps))};
}

struct AntennaPair {
  Pointer<const float> taps[2];
  Pointer<float> out[2];
  bool is_single;               // a last, odd antenna
  Index slot, time, noise_row;  // the last is that of time 0 if times have names
  float gain, noise_std, delay_s, phase[2];
};

// A frequency's name fills the counter, so the time's name and the antennas go into the key, by SplitMix64's mixing.
FASTCHAN_INLINE std::uint64_t named_key(const Response& job, const AntennaPair& pair) {
  std::uint64_t key = job.draws.key ^ static_cast<std::uint64_t>(job.time_names[pair.time]);
  key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9;
  key = (key ^ key >> 27) * 0x94D049BB133111EB;
  return (key ^ key >> 31) + static_cast<std::uint64_t>(pair.noise_row);
}

// Each tap's rotation on a few vectors of subcarriers, from the job's table.
template <int kVectors>
struct StoredSteering {
  Pointer<const float> start[kVectors];
  Index num_taps;

  FASTCHAN_INLINE StoredSteering(const Response& job, Index first) : num_taps(job.gains.num_taps) {
    FASTCHAN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const auto k = static_cast<std::uint32_t>(first + v * kStep);
      start[v] =
          job.steering + Index{k / kSteeringBlock} * job.gains.num_taps * 2 * kSteeringBlock + k % kSteeringBlock;
    }
  }
  FASTCHAN_INLINE Complex operator()(int v, Index tap) const {
    Pointer<const float> entry = start[v] + tap * 2 * kSteeringBlock;
    return {load<Floats>(entry), load<Floats>(entry + kSteeringBlock)};
  }
};

// Adds the receiver to one half's sums, and writes them.
template <int kVectors>
FASTCHAN_INLINE void receive(const Response& job, const AntennaPair& pair, Index first, bool is_second,
                             Complex (&sums)[kVectors][2]) {
  const Index column = first + (is_second ? job.table_width() : 0), last = job.out.num_columns - 1;
  if (job.impairments.data.given()) {
    FASTCHAN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats turns = load<Floats>(job.frequencies_hz + column + v * kStep) * pair.delay_s;
      FASTCHAN_UNROLL
      for (int a = 0; a < 2; ++a) sums[v][a] = sums[v][a] * (phasor(pair.phase[a] - turns) * splat(pair.gain));
    }
  }
  if (pair.noise_std > 0) {
    Block random[kVectors];
    FASTCHAN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      random[v] = counters(Purpose::kNoise, pair.slot, pair.noise_row, first + v * kStep);
      if (is_second) random[v].word[0] = static_cast<std::uint32_t>(last) - random[v].word[0];
    }
    if (job.time_names.given()) {
      FASTCHAN_UNROLL
      for (int i = 0; i < 2 * kVectors; ++i) {
        random[i / 2].word[i % 2] =
            load<Words>(job.frequency_names + i % 2 * job.frequencies_hz.size + column + i / 2 * kStep);
      }
      philox(named_key(job, pair), random);
    } else {
      philox(job.draws.key, random);
    }
    FASTCHAN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      FASTCHAN_UNROLL
      for (int a = 0; a < 2; ++a) sums[v][a] = gaussian(random[v], a) * splat(pair.noise_std) + sums[v][a];
    }
  }
  FASTCHAN_UNROLL
  for (int a = 0; a < 2; ++a) {
    if (a == 1 && pair.is_single) break;
    FASTCHAN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Index k = first + v * kStep, room = (is_second ? job.out.num_columns / 2 : job.num_summed()) - k;
      if (room > 0) store_complex(pair.out[a] + 2 * (is_second ? last - k : k), sums[v][a], room, is_second ? -1 : 1);
    }
  }
}

// The sums with the rotations' cosines and with their sines are kept apart, since a mirrored subcarrier has the same.
template <int kVectors, class Steering>
FASTCHAN_INLINE void respond(const Response& job, const AntennaPair& pair, Index first, const Steering& steering) {
  const Index taps = steering.num_taps;
  MirroredSum parts[kVectors][2] = {};
  FASTCHAN_UNROLL_ON_GPU(4)
  for (Index tap = 0; tap < taps; ++tap) {
    float re[2], im[2];
    FASTCHAN_UNROLL
    for (int a = 0; a < 2; ++a) load_pair(pair.taps[a] + 2 * tap, re[a], im[a]);
    FASTCHAN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Complex rotation = steering(v, tap);
      FASTCHAN_UNROLL
      for (int a = 0; a < 2; ++a) parts[v][a].add(rotation, re[a], im[a]);
    }
  }
  for (int half = 0; half < (job.is_mirrored ? 2 : 1); ++half) {
    Complex sums[kVectors][2];
    FASTCHAN_UNROLL
    for (int i = 0; i < 2 * kVectors; ++i) sums[i / 2][i % 2] = parts[i / 2][i % 2].total(half == 1);
    receive(job, pair, first, half == 1, sums);
  }
}

// The low byte holds four times and eight antennas a side, as the first seeds had it; the rest lies above.
FASTCHAN_INLINE Index noise_row(Index time, Index tx, Index rx) {
  return (time >> 2) << 18 | (rx >> 3) << 13 | (tx >> 3) << 8 | (time & 3) << 6 | (tx & 7) << 3 | (rx & 7);
}

FASTCHAN_INLINE AntennaPair antenna_pair(const Response& job, Index item, Index time, Index tx, Index first_rx) {
  const Gains& gains = job.gains;
  const Index row = row_of(job.draws, item);
  const Index counter = noise_row(job.time_names.given() ? 0 : time, tx, first_rx);
  AntennaPair pair{{}, {}, first_rx + 1 == gains.num_rx, job.draws.first_slot + row, time, counter, 1, 0, 0, {}};
  double turns = 0;
  if (job.impairments.data.given()) {
    Pointer<const double> impairment = at(job.impairments, row);
    pair.gain = static_cast<float>(impairment[0]);
    pair.delay_s = static_cast<float>(impairment[1]);
    turns = impairment[2] * at(job.times, row)[time];
    if (job.shifts_hz.data.given()) turns -= impairment[1] * at(job.shifts_hz, row)[tx * gains.num_times + time];
  }
  if (job.noise_std.data.given()) pair.noise_std = pair.gain * static_cast<float>(at(job.noise_std, row)[0]);
  FASTCHAN_UNROLL
  for (int a = 0; a < 2; ++a) {
    const Index rx = lesser(first_rx + a, Index{gains.num_rx} - 1);
    pair.taps[a] = taps_of(gains, item, time, tx * gains.num_rx + rx);
    if (time + 1 < gains.num_times) prefetch_taps(pair.taps[a] + 2 * gains.links() * gains.tap_stride, gains.num_taps);
    pair.out[a] = line_of(job.out, gains, row, rx, tx, time);
    if (job.impairments.data.given()) {
      pair.phase[a] = static_cast<float>(part_turn(turns + at(job.impairments, row)[3 + rx]));
    }
  }
  return pair;
}

FASTCHAN_INLINE void run(const Response& job, Index item, Scratch /*unused*/) {
  const Gains& gains = job.gains;
  const Index pairs = ceil_div(gains.num_rx, 2);
  const Index sharer = peel(item, kSharers);
  const Index begin = peel(item, ceil_div(job.num_summed(), kSubcarriersPerItem)) * kSubcarriersPerItem;
  const Index end = lesser(begin + kSubcarriersPerItem, job.num_summed());
  const Index first_time = peel(item, ceil_div(gains.num_times, kResponseTimes)) * kResponseTimes;
  const Index tx = peel(item, gains.num_tx), first_rx = 2 * peel(item, pairs);
  for (Index time = first_time; time < lesser(first_time + kResponseTimes, gains.num_times); ++time) {
    const AntennaPair pair = antenna_pair(job, item, time, tx, first_rx);
    for (Index first = begin + sharer; first < end; first += kVectorsAtOnce * kStep) {
      if (first + (kVectorsAtOnce - 1) * kStep < end) {
        respond<kVectorsAtOnce>(job, pair, first, StoredSteering<kVectorsAtOnce>(job, first));
      } else if (kVectorsAtOnce > 2 && first + kStep < end) {
        respond<2>(job, pair, first, StoredSteering<2>(job, first));
      } else if (kVectorsAtOnce > 1) {
        respond<1>(job, pair, first, StoredSteering<1>(job, first));
      }
    }
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
