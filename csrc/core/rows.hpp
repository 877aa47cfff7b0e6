// Rows of numbers in scratch memory, read and written a vector at a time.
#pragma once

#include "core/elementary.hpp"
#include "core/scratch.hpp"

namespace fastchan::FASTCHAN_LEVEL {

FASTCHAN_INLINE Floats lanes_at(Slice<float> values, Index i) { return load<Floats>((values + i).data); }
FASTCHAN_INLINE void put_at(Slice<float> values, Index i, Floats to) { store((values + i).data, to); }
FASTCHAN_INLINE void add_at(Slice<float> values, Index i, Floats more) {
  put_at(values, i, lanes_at(values, i) + more);
}
FASTCHAN_INLINE void fill(Slice<float> values, Index size, float value) {
  for (Index i = 0; i < size; i += kLanes) put_at(values, i, splat(value));
}

// i, i + 1, ...
FASTCHAN_INLINE Floats places_from(Index i) { return to_floats(lane_numbers() + static_cast<int>(i)); }

// Stores the lanes that fit, where there is `room` for at least one. With a `step` of -1 they go backwards from `to`.
FASTCHAN_INLINE void store_complex(Pointer<float> to, Complex value, Index room, Index step = 1) {
  if (kLanes == 1 || (room >= kLanes && step > 0)) {
    store_pairs(to, value.re, value.im);
  } else if (room >= kLanes) {
    store_pairs(to + Index{2} * (1 - kLanes), reversed(value.re), reversed(value.im));
  } else {
    float last[2 * kLanes];
    store_pairs(last, value.re, value.im);
    for (Index i = 0; i < room; ++i) __builtin_memcpy(reach(to + 2 * i * step, 2), last + 2 * i, 2 * sizeof(float));
  }
}

// Complex rows in scratch memory, each as `width` real parts and then `width` imaginary parts.
struct Rows {
  Slice<float> data;
  Index width;

  FASTCHAN_INLINE Pointer<float> at(Index row, Index column) const { return (data + (2 * row * width + column)).data; }
  FASTCHAN_INLINE float& re(Index row, Index column) const { return at(row, column)[0]; }
  FASTCHAN_INLINE float& im(Index row, Index column) const { return re(row, width + column); }
  FASTCHAN_INLINE Complex lanes(Index row, Index column) const {
    return {load<Floats>(at(row, column)), load<Floats>(at(row, width + column))};
  }
  FASTCHAN_INLINE void put(Index row, Index column, Complex value) const {
    store(at(row, column), value.re);
    store(at(row, width + column), value.im);
  }

  // From `size` interleaved numbers, with zeros up to the row's end.
  FASTCHAN_INLINE void read(Index row, Pointer<const float> from, Index size) const {
    const Index whole = size / kLanes * kLanes;
    for (Index i = 0; i < whole; i += kLanes) {
      Complex value{};
      deinterleave(load<Floats>(from + 2 * i), load<Floats>(from + 2 * i + kLanes), value.re, value.im);
      put(row, i, value);
    }
    for (Index i = whole; i < width; i += kLanes) put(row, i, Complex{});
    for (Index i = whole; i < size; ++i) {
      re(row, i) = from[2 * i];
      im(row, i) = from[2 * i + 1];
    }
  }
};

FASTCHAN_INLINE Rows take_rows(Scratch& scratch, Index count, Index width) {
  return {scratch.take<float>(2 * count * width), width};
}

}  // namespace fastchan::FASTCHAN_LEVEL
