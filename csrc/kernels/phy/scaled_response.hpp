// The frequency response when each row has its own delays: the steering is made once for many antennas and times.
#pragma once

#include "kernels/phy/response.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// On the GPU, one subcarrier's steering fits a thread's shared memory.
constexpr int kScaledVectors = kLanes == 1 ? 1 : kVectorsAtOnce;
constexpr Index kScaledWidth = Index{kScaledVectors} * kLanes;
constexpr Index kScaledSpan = kLanes == 1 ? 1 : 96;  // subcarriers, whose steering stays in the first cache
constexpr Index kScaledTimes = 64;

// Pairs of receive antennas, for each transmit antenna.
FASTCHAN_INLINE Index antenna_pairs(const Gains& gains) { return gains.num_tx * ceil_div(gains.num_rx, 2); }
FASTCHAN_INLINE Index pairs_per_item(const Gains& gains) {
  return (kLanes == 1 ? 1 : 4) * kScaledTimes / lesser(greater(gains.num_times, Index{1}), Index{kScaledTimes});
}

inline Plan plan(const ScaledResponse& job) {
  const Gains& gains = job.response.gains;
  const Index pairs = antenna_pairs(gains), taps = gains.num_taps, vectors = kScaledSpan / kLanes;
  const Index lines = lesser(pairs, pairs_per_item(gains)) * lesser(gains.num_times, Index{kScaledTimes});
  return {job.response.draws.count * ceil_div(pairs, pairs_per_item(gains)) * ceil_div(gains.num_times, kScaledTimes) *
              ceil_div(job.response.num_summed(), kScaledSpan),
          taps * vectors * Index{sizeof(Complex)}, vectors * (4 * taps + lines * (40 + taps))};
}

struct MadeSteering {
  Slice<Complex> rotations;  // [tap, vector]
  Index num_taps;
  FASTCHAN_INLINE Complex operator()(int v, Index tap) const { return rotations[tap * (kScaledSpan / kLanes) + v]; }
};

FASTCHAN_INLINE void make_steering(const ScaledResponse& job, Index item, const LiveTaps& live, Index begin, Index end,
                                   Slice<Complex> rotations) {
  Pointer<const double> delays_s = delays_of(job.response.gains, live, job.delays_s, row_of(job.response.draws, item));
  for (Index tap = 0; tap < live.end(); ++tap) {
    const double delay_s = delays_s[tap];
    for (Index k = begin; k < end; k += kLanes) {
      const Doubles turns = load<Doubles>(job.offsets_hz + k) * -delay_s;
      rotations[(tap * kScaledSpan + k - begin) / kLanes] = phasor(to_floats(part_turn(turns)));
    }
  }
}

FASTCHAN_INLINE void run(const ScaledResponse& job, Index item, Scratch scratch) {
  const Response& response = job.response;
  const Gains& gains = response.gains;
  const Index begin = peel(item, ceil_div(response.num_summed(), kScaledSpan)) * kScaledSpan;
  const Index end = lesser(begin + kScaledSpan, response.num_summed());
  Index first_time = peel(item, ceil_div(gains.num_times, kScaledTimes)) * kScaledTimes;
  const Index last_time = lesser(first_time + kScaledTimes, gains.num_times);
  const Index first_pair = peel(item, ceil_div(antenna_pairs(gains), pairs_per_item(gains))) * pairs_per_item(gains);
  const Index end_pair = lesser(first_pair + pairs_per_item(gains), antenna_pairs(gains));
  const Slice<Complex> rotations = scratch.take<Complex>(gains.num_taps * kScaledSpan / kLanes);

  while (first_time < last_time) {
    const Index end_time = end_of_stretch(gains, item, first_time, last_time);
    const LiveTaps live = live_taps(gains, item, first_time);
    make_steering(job, item, live, begin, end, rotations);
    for (Index number = first_pair; number < end_pair; ++number) {
      Index rx_pair = number;
      const Index tx = peel(rx_pair, gains.num_tx);
      for (Index time = first_time; time < end_time; ++time) {
        const AntennaPair pair = antenna_pair(response, item, time, tx, 2 * rx_pair);
        for (Index first = begin; first < end; first += kScaledWidth) {
          const MadeSteering steering{rotations + (first - begin) / kLanes, live.end()};
          if (kScaledVectors == 1 || first + kScaledWidth - kLanes < end) {
            respond<kScaledVectors>(response, pair, first, steering);
          } else if (kScaledVectors > 2 && first + kLanes < end) {
            respond<2>(response, pair, first, steering);
          } else {
            respond<1>(response, pair, first, steering);
          }
        }
      }
    }
    first_time = end_time;
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
