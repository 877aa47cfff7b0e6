// Tap gains of a fading channel with the classical Doppler spectrum.
#pragma once

#include "core/philox.hpp"
#include "core/rows.hpp"
#include "core/scratch.hpp"
#include "jobs/phy.hpp"

namespace fastchan::FASTCHAN_LEVEL {

FASTCHAN_INLINE Index row_of(const Draws& draws, Index item) { return draws.rows.given() ? draws.rows[item] : item; }

FASTCHAN_INLINE Pointer<const double> at(const PerRow& table, Index row) { return table.data + row * table.step; }

FASTCHAN_INLINE Pointer<float> taps_of(const Gains& gains, Index item, Index time, Index link) {
  return gains.data + 2 * ((item * gains.num_times + time) * gains.num_tx * gains.num_rx + link) * gains.tap_stride;
}

FASTCHAN_INLINE Pointer<float> line_of(const Lines& out, const Gains& gains, Index row, Index rx, Index tx,
                                       Index time) {
  const Index link = (row * gains.num_rx + rx) * gains.num_tx + tx;
  return out.data + 2 * (link * out.num_times + out.first_time + time) * out.num_columns;
}

// A large array's gains lie far apart from one time to the next, where a CPU does not look ahead by itself.
FASTCHAN_INLINE void prefetch_taps([[maybe_unused]] Pointer<const float> taps, [[maybe_unused]] Index count) {
#if FASTCHAN_LANES > 1
  for (Index tap = 0; tap < count; tap += 8) __builtin_prefetch(reach(taps + 2 * tap, 1));
  __builtin_prefetch(reach(taps + (2 * count - 1), 1));
#endif
}

// The taps in use at one time: `first` of an anchor, and `next` of the following one while it fades in.
struct LiveTaps {
  Index anchor, first, next;

  FASTCHAN_INLINE Index end() const { return next > 0 ? kAnchorTaps + next : first; }
  FASTCHAN_INLINE bool operator==(const LiveTaps& other) const { return anchor == other.anchor && next == other.next; }
};

FASTCHAN_INLINE LiveTaps live_taps(const Gains& gains, Index item, Index time) {
  const Track& track = gains.track;
  if (!track.given()) return {0, gains.num_taps, 0};
  const Index moment = item * gains.num_times + time, anchor = track.anchors[moment];
  const bool fades = track.weights.given() && track.weights[2 * moment + 1] > 0;
  return {anchor, track.num_taps[anchor], fades ? track.num_taps[anchor + 1] : 0};
}

FASTCHAN_INLINE Pointer<const double> delays_of(const Gains& gains, const LiveTaps& live, const PerRow& delays_s,
                                                Index row) {
  return gains.track.given() ? gains.track.delays_s + live.anchor * kAnchorTaps : at(delays_s, row);
}

// The first time after `begin` at which other taps are in use, or `end`.
FASTCHAN_INLINE Index end_of_stretch(const Gains& gains, Index item, Index begin, Index end) {
  if (!gains.track.given()) return end;
  const LiveTaps taps = live_taps(gains, item, begin);
  while (begin < end && live_taps(gains, item, begin) == taps) ++begin;
  return begin;
}

template <class P>
FASTCHAN_INLINE Complex load_complex(P from) {
  Complex value;
  deinterleave(load<Floats>(from), load<Floats>(from + kLanes), value.re, value.im);
  return value;
}

// In turns: the direct path's phase (0), or the azimuth of travel (1).
FASTCHAN_INLINE float drawn_angle(std::uint64_t key, Index slot, int which) {
  return get(centered(draw(key, counters(Purpose::kLineOfSight, slot, 0, 0)).word[which]), 0);
}

inline Plan plan(const PhiloxWords& job) { return {ceil_div(job.count, kLanes), 0, 50}; }

FASTCHAN_INLINE void run(const PhiloxWords& job, Index item, Scratch /*unused*/) {
  const Index first = item * kLanes * 4, size = lesser(Index{kLanes} * 4, job.count * 4 - first);
  Block block{};
  for (int i = 0; i < size; ++i) set(block.word[i % 4], i / 4, job.counters[first + i]);
  block = draw(job.key, block);
  for (int i = 0; i < size; ++i) job.out[first + i] = get(block.word[i % 4], i / 4);
}

inline Plan plan(const DrawImpairments& job) { return {job.draws.count, 0, 30}; }

FASTCHAN_INLINE void run(const DrawImpairments& job, Index item, Scratch /*unused*/) {
  const Index slot = job.draws.first_slot + row_of(job.draws, item);
  for (int first = 0; first < job.columns; first += kLanes) {
    const Floats uniform = centered(draw(job.draws.key, counters(Purpose::kImpairments, slot, 0, first)).word[0]);
    for (int i = first; i < lesser(first + kLanes, job.columns); ++i) {
      job.out[item * job.columns + i] = 2 * job.limits[i] * get(uniform, i - first);
    }
  }
}

// Drawn fading ties an item's times together; given fading is mixed one time at a time.
FASTCHAN_INLINE Index times_together(const TapGains& job) { return job.time_root.given() ? job.gains.num_times : 1; }

// A matrix over links ties them together; without one, they only share the direct path's phase.
FASTCHAN_INLINE Index links_together(const TapGains& job) {
  return job.link_root.given() ? job.gains.links() : lesser(job.gains.links(), Index{8});
}

inline Plan plan(const TapGains& job) {
  const Index links = links_together(job), times = times_together(job);
  const Index groups = ceil_div(job.gains.links(), greater(links, Index{1})) * ceil_div(job.gains.num_taps, kLanes);
  return {job.draws.count * (job.gains.num_times / times) * groups, times * links * Index{sizeof(Complex)},
          20 + times * links * (12 + links / 2)};
}

// white[time, link] for one vector of taps: exactly Gaussian, and correlated over time by `time_root`.
FASTCHAN_INLINE void draw_fading(const TapGains& job, Index row, Index slot, Index first_link, int links,
                                 Index first_tap, Slice<Complex> white) {
  const int times = static_cast<int>(job.gains.num_times);
  Pointer<const float> time_root = job.time_root + (job.root_per_row ? row * times * times : 0);
  for (int link = 0; link < links; ++link) {
    Complex drawn[kMaxDrawnTimes] = {};
    FASTCHAN_UNROLL
    for (int t = 0; t < kMaxDrawnTimes; t += 2) {
      if (t >= times) break;
      const Index series = (first_link + link) << 16 | t;
      const Block random = draw(job.draws.key, counters(Purpose::kGaussianFading, slot, series, first_tap));
      drawn[t] = gaussian(random, 0);
      drawn[t + 1] = gaussian(random, 1);
    }
    for (int t = 0; t < times; ++t) {
      Complex sum{};
      FASTCHAN_UNROLL
      for (int s = 0; s < kMaxDrawnTimes; ++s) {
        if (s < times) sum = sum + drawn[s] * splat(time_root[t * times + s]);
      }
      white[t * links + link] = sum;
    }
  }
}

FASTCHAN_INLINE void run(const TapGains& job, Index item, Scratch scratch) {
  const Gains& gains = job.gains;
  const Index together = links_together(job), times = times_together(job);
  const Index first_tap = peel(item, ceil_div(gains.num_taps, kLanes)) * kLanes;
  const Index first_link = together < gains.links() ? peel(item, ceil_div(gains.links(), together)) * together : 0;
  const auto links = static_cast<int>(lesser(together, gains.links() - first_link));
  const Index moment = item * times;
  const Index owner = moment / gains.num_times, first_time = moment % gains.num_times;
  const Index row = row_of(job.draws, owner), slot = job.one_trajectory ? 0 : job.draws.first_slot + row;
  const LiveTaps live = live_taps(gains, owner, first_time);
  if (first_tap >= live.end()) return;

  const Slice<Complex> white = scratch.take<Complex>(times * together);
  if (job.time_root.given()) {
    draw_fading(job, row, slot, first_link, links, first_tap, white);
  } else {
    for (int link = 0; link < links; ++link) {
      white[link] = load_complex(taps_of(gains, owner, first_time, first_link + link) + 2 * first_tap);
    }
  }
  Floats rayleigh = splat(1), direct{};
  if (job.amplitudes.data.given()) {
    rayleigh = to_floats(load<Doubles>(at(job.amplitudes, row) + first_tap));
    direct = to_floats(load<Doubles>(at(job.amplitudes, row) + gains.tap_stride + first_tap));
  }
  const auto delays_s = load<Doubles>(delays_of(gains, live, job.delays_s, row) + first_tap);
  Complex turn =
      job.centre_hz == 0 ? Complex{splat(1), Floats{}} : phasor(to_floats(part_turn(delays_s * -job.centre_hz)));
  const float los_phase = job.random_los_phase ? drawn_angle(job.draws.key, slot, 0) : 0;
  for (Index t = 0; t < times; ++t) {
    const Index time = first_time + t;
    Complex los{direct, Floats{}};
    if (job.random_los_phase) {
      const double turns = part_turn(job.los_doppler_hz * at(job.times, row)[time]);
      los = phasor(splat(static_cast<float>(turns) + los_phase)) * direct;
    }
    for (int link = 0; link < links; ++link) {
      Complex gain = white[t * links + link];
      if (job.link_root.given()) {
        gain = Complex{};
        Pointer<const float> mix = job.link_root + 2 * Index{link} * links;
        for (Index j = 0; j < links; ++j) add_product(gain, white[t * links + j], mix[2 * j], mix[2 * j + 1]);
      }
      gain = gain * rayleigh + los;
      if (job.shifts_hz.data.given()) {
        const double shift = at(job.shifts_hz, row)[(first_link + link) / gains.num_rx * gains.num_times + time];
        turn = phasor(to_floats(part_turn(delays_s * -(job.centre_hz + shift))));
      }
      gain = gain * turn;
      store_pairs(taps_of(gains, owner, time, first_link + link) + 2 * first_tap, gain.re, gain.im);
    }
  }
}

// An item is a link's taps at a few times, or on the GPU one gain.
constexpr Index kCopiedTimes = kLanes == 1 ? 1 : 64;
FASTCHAN_INLINE Index copied_parts(const CopyGains& job) { return kLanes == 1 ? job.out.num_columns : 1; }

inline Plan plan(const CopyGains& job) {
  const Gains& gains = job.gains;
  return {job.draws.count * gains.links() * ceil_div(gains.num_times, kCopiedTimes) * copied_parts(job), 0,
          10 + lesser(gains.num_times, Index{kCopiedTimes}) * job.out.num_columns / copied_parts(job)};
}

// Columns `begin` to `end` of a line: `size` taps from column `start` on, and zeros around them.
FASTCHAN_INLINE void copy_taps(Pointer<const float> from, Index start, Index size, Pointer<float> to, Index begin,
                               Index end) {
  Index i = 2 * begin;
  for (; i < 2 * lesser(end, start); ++i) to[i] = 0;
  const Index stop = 2 * lesser(end, start + size);
  for (; i + kLanes <= stop; i += kLanes) store(to + i, load<Floats>(from + (i - 2 * start)));
  for (; i < 2 * end; ++i) to[i] = i < stop ? from[i - 2 * start] : 0;
}

FASTCHAN_INLINE void run(const CopyGains& job, Index item, Scratch /*unused*/) {
  const Gains& gains = job.gains;
  const Index begin = peel(item, copied_parts(job)), end = kLanes == 1 ? begin + 1 : job.out.num_columns;
  const Index first = peel(item, ceil_div(gains.num_times, kCopiedTimes)) * kCopiedTimes;
  const Index tx = peel(item, gains.num_tx), rx = peel(item, gains.num_rx);
  for (Index time = first; time < lesser(first + kCopiedTimes, gains.num_times); ++time) {
    Pointer<const float> from = taps_of(gains, item, time, tx * gains.num_rx + rx);
    Pointer<float> to = line_of(job.out, gains, row_of(job.draws, item), rx, tx, time);
    const LiveTaps live = live_taps(gains, item, time);
    const Index next = live.next > 0 ? job.columns[live.anchor + 1] : job.out.num_columns;
    copy_taps(from, job.columns.given() ? job.columns[live.anchor] : 0, live.first, to, begin, lesser(end, next));
    if (live.next > 0) copy_taps(from + Index{2} * kAnchorTaps, next, live.next, to, greater(begin, next), end);
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
