// Working memory of one item, handed out by the back end.
#pragma once

#include "core/lanes.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// A warp's threads interleave their elements, so that they touch neighbouring addresses together.
constexpr int kInterleave = kLanes == 1 ? 32 : 1;

template <class T>
struct Slice {
  T* data;
  FASTCHAN_INLINE T& operator[](Index i) const { return data[i * kInterleave]; }
  FASTCHAN_INLINE Slice operator+(Index i) const { return {data + i * kInterleave}; }
};

struct Scratch {
  char* next;
  int member;  // which of the interleaved items this is

  // Take the widest types first, to keep them aligned.
  template <class T>
  FASTCHAN_INLINE Slice<T> take(Index count) {
    T* start = reinterpret_cast<T*>(next);
    next += count * kInterleave * sizeof(T);
    return {start + member};
  }
};

}  // namespace fastchan::FASTCHAN_LEVEL
