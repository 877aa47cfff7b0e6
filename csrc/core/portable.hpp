// What lets one source serve every instruction set and the GPU.
#pragma once

#include <cstddef>
#include <cstdint>

// Always inlined, so that no level's machine code can be linked into another's path.
#ifdef __CUDACC__
#define FASTCHAN_INLINE __host__ __device__ __forceinline__
#else
#define FASTCHAN_INLINE inline __attribute__((always_inline))
#endif

// For loops over a few values that must stay in registers.
#if defined(__CUDA_ARCH__)
#define FASTCHAN_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define FASTCHAN_UNROLL
#else
#define FASTCHAN_UNROLL _Pragma("GCC unroll 16")
#endif

// For a long loop whose addresses would otherwise cost the GPU as much as its arithmetic.
#ifdef __CUDA_ARCH__
#define FASTCHAN_PRAGMA(text) _Pragma(#text)
#define FASTCHAN_UNROLL_ON_GPU(times) FASTCHAN_PRAGMA(unroll times)
#else
#define FASTCHAN_UNROLL_ON_GPU(times)
#endif

namespace fastchan {

using Index = std::int64_t;

constexpr double kInfinity = __builtin_huge_val();
constexpr double kNotANumber = __builtin_nan("");
constexpr int kPadding = 16;  // the widest vector, to which tables are padded

template <class To, class From>
FASTCHAN_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
FASTCHAN_INLINE T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
FASTCHAN_INLINE T greater(T a, T b) {
  return a > b ? a : b;
}

FASTCHAN_INLINE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
FASTCHAN_INLINE constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// Splits off the fastest-running coordinate of an item's number.
FASTCHAN_INLINE Index peel(Index& item, Index size) {
  if (size <= 1) return 0;
  const Index coordinate = item % size;
  item /= size;
  return coordinate;
}

// The place of the lowest bit that is set.
FASTCHAN_INLINE int lowest_bit(unsigned bits) {
#ifdef __CUDA_ARCH__
  return __ffs(static_cast<int>(bits)) - 1;
#else
  return __builtin_ctz(bits);
#endif
}

// False for NaN and the infinities.
FASTCHAN_INLINE bool within(double value, double limit) { return __builtin_fabs(value) <= limit; }

}  // namespace fastchan
