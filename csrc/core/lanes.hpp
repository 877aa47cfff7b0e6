// The lane types that every kernel is written in: vectors on the CPU, plain numbers on the GPU.
// The build sets FASTCHAN_LEVEL (a namespace) and FASTCHAN_LANES. Intrinsics appear in this file only.
#pragma once

#include "core/views.hpp"

#if FASTCHAN_LANES == 1
#include <cmath>
#elif FASTCHAN_LANES == 4 && defined(__SSE2__)
#include <emmintrin.h>
#define FASTCHAN_X86(name) _mm_##name
#elif FASTCHAN_LANES > 4
#pragma GCC diagnostic push
#ifndef __clang__  // GCC 12 warns about the deliberately undefined operands in its own header
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#if FASTCHAN_LANES == 8
#define FASTCHAN_X86(name) _mm256_##name
#else
#define FASTCHAN_X86(name) _mm512_##name
#endif
#endif

namespace fastchan::FASTCHAN_LEVEL {

constexpr int kLanes = FASTCHAN_LANES;

using fastchan::greater;
using fastchan::lesser;

#if FASTCHAN_LANES == 1

using Floats = float;
using Ints = std::int32_t;
using Words = std::uint32_t;
using Doubles = double;

template <class V>
FASTCHAN_INLINE V get(V value, int /*lane*/) {
  return value;
}
template <class V, class T>
FASTCHAN_INLINE void set(V& value, int /*lane*/, T to) {
  value = to;
}
FASTCHAN_INLINE Ints to_ints(Floats value) { return static_cast<Ints>(value); }
FASTCHAN_INLINE Floats to_floats(Ints value) { return static_cast<float>(value); }
FASTCHAN_INLINE Floats to_floats(Doubles value) { return static_cast<float>(value); }
FASTCHAN_INLINE Doubles to_doubles(Floats value) { return value; }
FASTCHAN_INLINE Floats root(Floats value) {
#ifdef __CUDA_ARCH__
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(value));  // one instruction, good to the last bit but one
  return value;
#else
  return sqrtf(value);
#endif
}
FASTCHAN_INLINE Doubles root(Doubles value) { return sqrt(value); }
FASTCHAN_INLINE unsigned lanes_less(Floats a, Floats b) { return a < b ? 1 : 0; }
FASTCHAN_INLINE unsigned lanes_less(Doubles a, Doubles b) { return a < b ? 1 : 0; }
FASTCHAN_INLINE Doubles unfused_product(Doubles a, Doubles b) {
#ifdef __CUDA_ARCH__
  return __dmul_rn(a, b);
#else
  return a * b;  // the host build of the GPU code turns contraction off
#endif
}
FASTCHAN_INLINE Doubles with_bits(Doubles value, std::uint64_t add, std::uint64_t keep, std::uint64_t put) {
  return bit_cast<double>(((bit_cast<std::uint64_t>(value) + add) & keep) | put);
}
using Wide = std::uint32_t;
constexpr int kWideParts = 1;
FASTCHAN_INLINE Wide widen(Words value, int /*part*/) { return value; }
FASTCHAN_INLINE Words narrow(const Wide (&parts)[kWideParts]) { return parts[0]; }
FASTCHAN_INLINE void multiply_wide(Wide a, std::uint32_t b, Wide& high, Wide& low) {
  const std::uint64_t product = std::uint64_t{a} * b;
  high = static_cast<Wide>(product >> 32);
  low = static_cast<Wide>(product);
}
FASTCHAN_INLINE void interleave(Floats a, Floats b, Floats& first, Floats& second) {
  first = a;
  second = b;
}
FASTCHAN_INLINE void deinterleave(Floats first, Floats second, Floats& a, Floats& b) {
  interleave(first, second, a, b);
}
FASTCHAN_INLINE Floats reversed(Floats value) { return value; }
FASTCHAN_INLINE float lane_sum(Floats value) { return value; }

#else

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Words = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using Half = double __attribute__((vector_size(4 * kLanes)));
using HalfBits = std::uint64_t __attribute__((vector_size(4 * kLanes)));
using HalfFloats = float __attribute__((vector_size(2 * kLanes)));

// Lane lists for shuffles: F is applied to the index of each pair of lanes.
#if FASTCHAN_LANES == 4
#define FASTCHAN_PAIRS(F) F(0), F(1)
#elif FASTCHAN_LANES == 8
#define FASTCHAN_PAIRS(F) F(0), F(1), F(2), F(3)
#else
#define FASTCHAN_PAIRS(F) F(0), F(1), F(2), F(3), F(4), F(5), F(6), F(7)
#endif
#define FASTCHAN_LOW(i) (i)
#define FASTCHAN_HIGH(i) ((i) + kLanes / 2)
#define FASTCHAN_ZIP_LOW(i) (i), ((i) + kLanes)
#define FASTCHAN_ZIP_HIGH(i) ((i) + kLanes / 2), ((i) + 3 * kLanes / 2)
#define FASTCHAN_UNZIP_A(i) (4 * (i)), (4 * (i) + 2)
#define FASTCHAN_UNZIP_B(i) (4 * (i) + 1), (4 * (i) + 3)
#define FASTCHAN_BACK(i) (kLanes - 1 - 2 * (i)), (kLanes - 2 - 2 * (i))
#define FASTCHAN_EVEN(i) (2 * (i)), (2 * (i) + kLanes)

// Two registers, because GCC compares over-wide vectors one element at a time.
struct Doubles {
  Half low, high;
  Doubles() = default;
  FASTCHAN_INLINE Doubles(Half first, Half second) : low(first), high(second) {}
  FASTCHAN_INLINE Doubles(double value) : low(value - Half{}), high(low) {}
};
FASTCHAN_INLINE Doubles operator+(Doubles a, Doubles b) { return {a.low + b.low, a.high + b.high}; }
FASTCHAN_INLINE Doubles operator-(Doubles a, Doubles b) { return {a.low - b.low, a.high - b.high}; }
FASTCHAN_INLINE Doubles operator*(Doubles a, Doubles b) { return {a.low * b.low, a.high * b.high}; }
FASTCHAN_INLINE Doubles operator/(Doubles a, Doubles b) { return {a.low / b.low, a.high / b.high}; }

template <class V>
FASTCHAN_INLINE auto get(const V& value, int lane) {
  return value[lane];
}
template <class V, class T>
FASTCHAN_INLINE void set(V& value, int lane, T to) {
  value[lane] = to;
}
FASTCHAN_INLINE double get(const Doubles& value, int lane) {
  double result = 0;
  __builtin_memcpy(&result, reinterpret_cast<const char*>(&value) + lane * sizeof result, sizeof result);
  return result;
}
FASTCHAN_INLINE void set(Doubles& value, int lane, double to) {
  __builtin_memcpy(reinterpret_cast<char*>(&value) + lane * sizeof to, &to, sizeof to);
}

FASTCHAN_INLINE Ints to_ints(Floats value) { return __builtin_convertvector(value, Ints); }
FASTCHAN_INLINE Floats to_floats(Ints value) { return __builtin_convertvector(value, Floats); }
FASTCHAN_INLINE Floats to_floats(Doubles value) {
  return __builtin_shufflevector(__builtin_convertvector(value.low, HalfFloats),
                                 __builtin_convertvector(value.high, HalfFloats), FASTCHAN_PAIRS(FASTCHAN_LOW),
                                 FASTCHAN_PAIRS(FASTCHAN_HIGH));
}
FASTCHAN_INLINE Doubles to_doubles(Floats value) {
  return {__builtin_convertvector(__builtin_shufflevector(value, value, FASTCHAN_PAIRS(FASTCHAN_LOW)), Half),
          __builtin_convertvector(__builtin_shufflevector(value, value, FASTCHAN_PAIRS(FASTCHAN_HIGH)), Half)};
}

#ifdef FASTCHAN_X86
FASTCHAN_INLINE Floats root(Floats value) { return FASTCHAN_X86(sqrt_ps)(value); }
FASTCHAN_INLINE Half root(Half value) { return FASTCHAN_X86(sqrt_pd)(value); }
FASTCHAN_INLINE Floats lesser(Floats a, Floats b) { return FASTCHAN_X86(min_ps)(a, b); }
FASTCHAN_INLINE Floats greater(Floats a, Floats b) { return FASTCHAN_X86(max_ps)(a, b); }
FASTCHAN_INLINE Half lesser(Half a, Half b) { return FASTCHAN_X86(min_pd)(a, b); }
FASTCHAN_INLINE Half greater(Half a, Half b) { return FASTCHAN_X86(max_pd)(a, b); }
FASTCHAN_INLINE Words multiply_even(HalfBits a, HalfBits b) {
  using Register = long long __attribute__((vector_size(4 * kLanes)));
  return bit_cast<Words>(FASTCHAN_X86(mul_epu32)(bit_cast<Register>(a), bit_cast<Register>(b)));
}
#if FASTCHAN_LANES == 16
FASTCHAN_INLINE unsigned lanes_less(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
FASTCHAN_INLINE unsigned lanes_less(Half a, Half b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ); }
#else
FASTCHAN_INLINE unsigned lanes_less(Floats a, Floats b) { return FASTCHAN_X86(movemask_ps)(bit_cast<Floats>(a < b)); }
FASTCHAN_INLINE unsigned lanes_less(Half a, Half b) { return FASTCHAN_X86(movemask_pd)(bit_cast<Half>(a < b)); }
#endif
#define FASTCHAN_VECTOR_REGISTER "+v"
#else
FASTCHAN_INLINE Floats root(Floats v) {
  return Floats{__builtin_sqrtf(v[0]), __builtin_sqrtf(v[1]), __builtin_sqrtf(v[2]), __builtin_sqrtf(v[3])};
}
FASTCHAN_INLINE Half root(Half v) { return Half{__builtin_sqrt(v[0]), __builtin_sqrt(v[1])}; }
FASTCHAN_INLINE Words multiply_even(HalfBits a, HalfBits b) {
  return bit_cast<Words>((a & 0xffffffff) * (b & 0xffffffff));
}
template <class V>
FASTCHAN_INLINE unsigned lanes_less(V a, V b) {
  unsigned bits = 0;
  for (unsigned lane = 0; lane < sizeof a / sizeof a[0]; ++lane) bits |= (a[lane] < b[lane] ? 1U : 0U) << lane;
  return bits;
}
#define FASTCHAN_VECTOR_REGISTER "+w"
#endif

FASTCHAN_INLINE Doubles root(Doubles value) { return {root(value.low), root(value.high)}; }
FASTCHAN_INLINE Doubles lesser(Doubles a, Doubles b) { return {lesser(a.low, b.low), lesser(a.high, b.high)}; }
FASTCHAN_INLINE Doubles greater(Doubles a, Doubles b) { return {greater(a.low, b.low), greater(a.high, b.high)}; }

// Bit i says whether a < b in lane i.
FASTCHAN_INLINE unsigned lanes_less(Doubles a, Doubles b) {
  return lanes_less(a.low, b.low) | lanes_less(a.high, b.high) << (kLanes / 2);
}

// A product that is rounded before use, for where a fused multiply-add would change an ordering.
FASTCHAN_INLINE Doubles unfused_product(Doubles a, Doubles b) {
  Half low = a.low * b.low, high = a.high * b.high;
  asm("" : FASTCHAN_VECTOR_REGISTER(low), FASTCHAN_VECTOR_REGISTER(high));
  return {low, high};
}

// ((bits + add) & keep) | put, on each lane's bit pattern.
FASTCHAN_INLINE Doubles with_bits(Doubles value, std::uint64_t add, std::uint64_t keep, std::uint64_t put) {
  return {bit_cast<Half>(((bit_cast<HalfBits>(value.low) + add) & keep) | put),
          bit_cast<Half>(((bit_cast<HalfBits>(value.high) + add) & keep) | put)};
}

// The even or the odd lanes of Words, each in the low half of 64 bits, where a chain of products needs no shuffles.
using Wide = HalfBits;
constexpr int kWideParts = 2;
FASTCHAN_INLINE Wide widen(Words value, int part) { return bit_cast<Wide>(value) >> (32 * part); }
FASTCHAN_INLINE Words narrow(const Wide (&parts)[kWideParts]) {
  return __builtin_shufflevector(bit_cast<Words>(parts[0]), bit_cast<Words>(parts[1]), FASTCHAN_PAIRS(FASTCHAN_EVEN));
}
FASTCHAN_INLINE void multiply_wide(Wide a, std::uint32_t b, Wide& high, Wide& low) {
  low = bit_cast<Wide>(multiply_even(a, Wide{} + b));
  high = low >> 32;
}

// a0 b0 a1 b1 ..., over two vectors.
FASTCHAN_INLINE void interleave(Floats a, Floats b, Floats& first, Floats& second) {
  first = __builtin_shufflevector(a, b, FASTCHAN_PAIRS(FASTCHAN_ZIP_LOW));
  second = __builtin_shufflevector(a, b, FASTCHAN_PAIRS(FASTCHAN_ZIP_HIGH));
}

FASTCHAN_INLINE void deinterleave(Floats first, Floats second, Floats& a, Floats& b) {
  a = __builtin_shufflevector(first, second, FASTCHAN_PAIRS(FASTCHAN_UNZIP_A));
  b = __builtin_shufflevector(first, second, FASTCHAN_PAIRS(FASTCHAN_UNZIP_B));
}

FASTCHAN_INLINE Floats reversed(Floats value) {
  return __builtin_shufflevector(value, value, FASTCHAN_PAIRS(FASTCHAN_BACK));
}

FASTCHAN_INLINE float lane_sum(Floats value) {
  const HalfFloats half = __builtin_shufflevector(value, value, FASTCHAN_PAIRS(FASTCHAN_LOW)) +
                          __builtin_shufflevector(value, value, FASTCHAN_PAIRS(FASTCHAN_HIGH));
  float sum = 0;
  FASTCHAN_UNROLL
  for (int lane = 0; lane < kLanes / 4; ++lane) sum += half[lane] + half[lane + kLanes / 4];
  return sum;
}

#endif

FASTCHAN_INLINE Floats splat(float value) { return value - Floats{}; }

// These take a Pointer, or the address of a local array.

template <class V, class P>
FASTCHAN_INLINE V load(P from) {
#if FASTCHAN_LANES == 1
  return from[0];  // a memcpy would hide the alignment from nvcc
#else
  V value;
  __builtin_memcpy(&value, reach(from, kLanes), sizeof value);
  return value;
#endif
}

template <class V, class P>
FASTCHAN_INLINE void store(P to, V value) {
#if FASTCHAN_LANES == 1
  to[0] = value;
#else
  __builtin_memcpy(reach(to, kLanes), &value, sizeof value);
#endif
}

// The two parts of one complex number, which the GPU reads at once.
template <class P>
FASTCHAN_INLINE void load_pair(P from, float& first, float& second) {
#ifdef __CUDA_ARCH__
  const float2 pair = *reinterpret_cast<const float2*>(from);
  first = pair.x;
  second = pair.y;
#else
  first = from[0];
  second = from[1];
#endif
}

// from[at[lane]] and the number after it. One load a pair is faster than two of the CPU's own gathers.
template <class P>
FASTCHAN_INLINE void gather_pairs(P from, const std::int32_t* at, Floats& first, Floats& second) {
#if FASTCHAN_LANES == 1
  first = from[at[0]];
  second = from[at[0] + 1];
#else
  const auto pair = [&](int lane) {
    double both = 0;
    __builtin_memcpy(&both, reach(from + at[lane], 2), sizeof both);
    return both;
  };
#define FASTCHAN_LOW_PAIR(i) pair(FASTCHAN_LOW(i))
#define FASTCHAN_HIGH_PAIR(i) pair(FASTCHAN_HIGH(i))
  deinterleave(bit_cast<Floats>(Half{FASTCHAN_PAIRS(FASTCHAN_LOW_PAIR)}),
               bit_cast<Floats>(Half{FASTCHAN_PAIRS(FASTCHAN_HIGH_PAIR)}), first, second);
#endif
}

// from[at[lane]]
template <class P>
FASTCHAN_INLINE Doubles gather(P from, Words at) {
#if FASTCHAN_LANES == 1
  return from[at];
#else
  std::uint32_t places[kLanes];
  store(places, at);
#define FASTCHAN_LOW_ENTRY(i) from[places[FASTCHAN_LOW(i)]]
#define FASTCHAN_HIGH_ENTRY(i) from[places[FASTCHAN_HIGH(i)]]
  return {Half{FASTCHAN_PAIRS(FASTCHAN_LOW_ENTRY)}, Half{FASTCHAN_PAIRS(FASTCHAN_HIGH_ENTRY)}};
#endif
}

// a0 b0 a1 b1 ...
template <class P>
FASTCHAN_INLINE void store_pairs(P to, Floats a, Floats b) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<float2*>(to) = {a, b};
#else
  Floats first, second;
  interleave(a, b, first, second);
  store(to, first);
  store(to + kLanes, second);
#endif
}

// 0, 1, 2, ...
FASTCHAN_INLINE Ints lane_numbers() {
  Ints numbers{};
  FASTCHAN_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) set(numbers, lane, lane);
  return numbers;
}

}  // namespace fastchan::FASTCHAN_LEVEL
