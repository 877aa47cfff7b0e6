// Keeps what an SRS has within a window of delays. About the window's middle its basis is real, which halves the work.
#pragma once

#include "core/rows.hpp"
#include "jobs/link.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// `count` rows of `size` factors, times a real `table` [size, out.width], of which so many `columns` are wanted.
FASTCHAN_INLINE void multiply_real(const Rows& factors, Index count, Index size, View<const float> table, Index columns,
                                   const Rows& out) {
  constexpr int kRowsAtOnce = 4;  // rows, which make eight independent chains
  for (Index first = 0; first < count; first += kRowsAtOnce) {
    for (Index column = 0; column < columns; column += kLanes) {
      Complex sums[kRowsAtOnce] = {};
      for (Index i = 0; i < size; ++i) {
        const auto entry = load<Floats>(table + (i * out.width + column));
        FASTCHAN_UNROLL
        for (int r = 0; r < kRowsAtOnce; ++r) {
          const Index row = lesser(first + r, count - 1);
          sums[r].re += entry * factors.re(row, i);
          sums[r].im += entry * factors.im(row, i);
        }
      }
      FASTCHAN_UNROLL
      for (int r = 0; r < kRowsAtOnce; ++r) out.put(lesser(first + r, count - 1), column, sums[r]);
    }
  }
}

inline Plan plan(const KeepDelayWindow& job) {
  const Index width = round_up(job.tones, kPadding) + round_up(job.dimensions, kPadding);
  return {job.count, 8 * job.links * (job.symbols * width + round_up(job.kept, kPadding)),
          100 + job.links * job.symbols * job.tones * job.dimensions / kLanes};
}

FASTCHAN_INLINE void run(const KeepDelayWindow& job, Index piece, Scratch scratch) {
  const Index rows = job.links * job.symbols;
  const Rows tones = take_rows(scratch, rows, round_up(job.tones, kPadding));
  const Rows inside = take_rows(scratch, rows, round_up(job.dimensions, kPadding));
  const Rows kept = take_rows(scratch, job.links, round_up(job.kept, kPadding));
  const auto turn = [](View<const float> table, Index width, Index i) {
    return Complex{load<Floats>(table + i), load<Floats>(table + (width + i))};
  };
  for (Index row = 0; row < rows; ++row) {
    tones.read(row, job.y + 2 * (piece * rows + row) * job.tones, job.tones);
    for (Index i = 0; i < job.tones; i += kLanes)
      tones.put(row, i, tones.lanes(row, i) * conjugate(turn(job.turns, tones.width, i)));
  }
  multiply_real(tones, rows, job.tones, job.analysis, job.dimensions, inside);
  Floats energy{};
  for (Index link = 0; link < job.links; ++link) {
    for (Index d = 0; d < job.dimensions; d += kLanes) {
      Complex sum{};
      for (Index row = link * job.symbols; row < (link + 1) * job.symbols; ++row) {
        energy += power_of(inside.lanes(row, d));
        sum = sum + inside.lanes(row, d);
      }
      inside.put(link, d, sum * splat(1 / static_cast<float>(job.symbols)));
    }
  }
  job.energy[piece] = lane_sum(energy);
  multiply_real(inside, job.links, job.dimensions, job.synthesis, job.kept, kept);
  for (Index link = 0; link < job.links; ++link) {
    for (Index i = 0; i < job.kept; i += kLanes)
      store_complex(job.h + 2 * ((piece * job.links + link) * job.kept + i),
                    kept.lanes(link, i) * turn(job.kept_turns, kept.width, i), job.kept - i);
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
