// The frequency response, with the receiver's impairments and noise, written once to the output.
#pragma once

#include "kernels/phy/fading.hpp"

namespace fastchan::FASTCHAN_LEVEL {

constexpr int kSteeringBlock = 16;
// An item covers this many subcarriers of two receive antennas, which share the steering and a Philox block.
constexpr Index kSubcarriersPerItem = kLanes == 1 ? 1 : 1024;
constexpr int kVectorsAtOnce = kLanes == 16 ? 3 : (kLanes == 1 ? 1 : 2);

inline Plan plan(const Response& job) {
  const Gains& gains = job.gains;
  return {job.draws.count * gains.num_times * gains.num_tx * ceil_div(gains.num_rx, 2) *
              ceil_div(job.num_subcarriers, kSubcarriersPerItem),
          0, 10 + lesser(job.num_subcarriers, kSubcarriersPerItem) * (20 + gains.num_taps) / kLanes};
}

struct AntennaPair {
  const float* taps[2];
  float* out[2];  // the second is null for a last, odd antenna
  Index slot, noise_row;
  float gain, noise_std, delay_s, phase[2];
};

template <int kVectors>
FASTCHAN_INLINE void respond(const Response& job, const AntennaPair& pair, Index first) {
  const Index taps = job.gains.num_taps;
  Complex sums[kVectors][2] = {};
  const float* steering[kVectors];
  FASTCHAN_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const Index k = first + Index{v} * kLanes;
    steering[v] = job.steering + k / kSteeringBlock * taps * 2 * kSteeringBlock + k % kSteeringBlock;
  }
  for (Index tap = 0; tap < taps; ++tap) {
    FASTCHAN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const float* entry = steering[v] + tap * 2 * kSteeringBlock;
      const Complex rotation{load<Floats>(entry), load<Floats>(entry + kSteeringBlock)};
      FASTCHAN_UNROLL
      for (int a = 0; a < 2; ++a) add_product(sums[v][a], rotation, pair.taps[a][2 * tap], pair.taps[a][2 * tap + 1]);
    }
  }
  if (job.impairments.data != nullptr) {
    FASTCHAN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats turns = load<Floats>(job.frequencies_hz + first + Index{v} * kLanes) * pair.delay_s;
      FASTCHAN_UNROLL
      for (int a = 0; a < 2; ++a) sums[v][a] = sums[v][a] * (phasor(pair.phase[a] - turns) * splat(pair.gain));
    }
  }
  if (pair.noise_std > 0) {
    Block random[kVectors];
    FASTCHAN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      random[v] = counters(Purpose::kNoise, pair.slot, pair.noise_row, first + Index{v} * kLanes);
    }
    philox(job.draws.key, random);
    FASTCHAN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      FASTCHAN_UNROLL
      for (int a = 0; a < 2; ++a) sums[v][a] = gaussian(random[v], a) * splat(pair.noise_std) + sums[v][a];
    }
  }
  FASTCHAN_UNROLL
  for (int a = 0; a < 2; ++a) {
    if (pair.out[a] == nullptr) break;
    FASTCHAN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Index k = first + Index{v} * kLanes;
      if (k + kLanes <= job.num_subcarriers) {
        store_complex(pair.out[a] + 2 * k, sums[v][a]);
      } else {
        float last[2 * kLanes];
        store_complex(last, sums[v][a]);
        for (Index i = 0; i < 2 * (job.num_subcarriers - k); ++i) pair.out[a][2 * k + i] = last[i];
      }
    }
  }
}

FASTCHAN_INLINE void run(const Response& job, Index item, Scratch /*unused*/) {
  const Gains& gains = job.gains;
  const Index pairs = ceil_div(gains.num_rx, 2);
  const Index begin = peel(item, ceil_div(job.num_subcarriers, kSubcarriersPerItem)) * kSubcarriersPerItem;
  const Index time = peel(item, gains.num_times), tx = peel(item, gains.num_tx), first_rx = 2 * peel(item, pairs);
  const Index row = row_of(job.draws, item);

  AntennaPair pair{{}, {}, job.draws.first_slot + row, (time * 8 + tx) * 8 + first_rx, 1, 0, 0, {}};
  const double* impairment = job.impairments.data != nullptr ? at(job.impairments, row) : nullptr;
  double turns = 0;
  if (impairment != nullptr) {
    pair.gain = static_cast<float>(impairment[0]);
    pair.delay_s = static_cast<float>(impairment[1]);
    turns = impairment[2] * at(job.times, row)[time];
    if (job.shifts_hz.data != nullptr) turns -= impairment[1] * at(job.shifts_hz, row)[tx * gains.num_times + time];
  }
  if (job.noise_std.data != nullptr) pair.noise_std = pair.gain * static_cast<float>(*at(job.noise_std, row));
  FASTCHAN_UNROLL
  for (int a = 0; a < 2; ++a) {
    const Index rx = lesser(first_rx + a, Index{gains.num_rx} - 1);
    const Index line = ((row * gains.num_rx + rx) * gains.num_tx + tx) * gains.num_times + time;
    pair.taps[a] = taps_of(gains, item, time, tx * gains.num_rx + rx);
    pair.out[a] = rx == first_rx + a ? job.out + 2 * line * job.num_subcarriers : nullptr;
    if (impairment != nullptr) pair.phase[a] = static_cast<float>(part_turn(turns + impairment[3 + rx]));
  }

  const Index end = lesser(begin + kSubcarriersPerItem, job.num_subcarriers);
  Index first = begin;
  for (; first + Index{kVectorsAtOnce - 1} * kLanes < end; first += Index{kVectorsAtOnce} * kLanes) {
    respond<kVectorsAtOnce>(job, pair, first);
  }
  if constexpr (kVectorsAtOnce > 1) {
    for (; first < end; first += kLanes) respond<1>(job, pair, first);
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
