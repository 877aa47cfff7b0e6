// A few complex rows times a table, with the table's columns in the lanes.
#pragma once

#include "core/rows.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// out[row] = the sum over i of factors[row, i] table[i], for `count` rows of `size` interleaved complex factors.
// The table is [size, 2, columns padded].
FASTCHAN_INLINE void multiply(Pointer<const float> factors, Index count, Index size, View<const float> table,
                              Index columns, const Rows& out) {
  const Index width = round_up(columns, kPadding);
  for (Index row = 0; row < count; row += 2) {
    const Index rows[2] = {row, lesser(row + 1, count - 1)};
    for (Index column = 0; column < columns; column += kLanes) {
      // Separate sums for the factors' real and imaginary parts make eight independent chains.
      Complex by_re[2] = {}, by_im[2] = {};
      for (Index i = 0; i < size; ++i) {
        const Complex entry{load<Floats>(table + 2 * i * width + column),
                            load<Floats>(table + (2 * i + 1) * width + column)};
        FASTCHAN_UNROLL
        for (int r = 0; r < 2; ++r) {
          by_re[r] = entry * splat(factors[2 * (rows[r] * size + i)]) + by_re[r];
          by_im[r] = entry * splat(factors[2 * (rows[r] * size + i) + 1]) + by_im[r];
        }
      }
      FASTCHAN_UNROLL
      for (int r = 0; r < 2; ++r) out.put(rows[r], column, {by_re[r].re - by_im[r].im, by_re[r].im + by_im[r].re});
    }
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
