// Elementary functions on lanes: polynomials on the narrow ranges that the kernels need, good to about 2e-7.
#pragma once

#include "core/lanes.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// Adding this to a small float leaves its nearest integer in the low bits.
constexpr float kRoundingShift = 12582912.0F;

// 2^x is power + power * excess, for |x| < 126.
FASTCHAN_INLINE void split_exp2(Floats x, Floats& power, Floats& excess) {
  const Floats shifted = kRoundingShift + x;
  const Floats f = (kRoundingShift - shifted) + x;
  const Floats series =
      0.693147188F +
      f * (0.240226508F + f * (0.0555035711F + f * (0.00961808256F + f * (0.00133908634F + f * 0.000154531629F))));
  power = bit_cast<Floats>((bit_cast<Words>(shifted) << 23) + 0x3f800000U);
  excess = f * series;
}

// 1 - 2^-x for x >= 0, keeping its relative accuracy near 0.
FASTCHAN_INLINE Floats one_minus_exp2(Floats x) {
  Floats power, excess;
  split_exp2(-lesser(x, splat(40)), power, excess);
  return (1.0F - power) - power * excess;
}

FASTCHAN_INLINE Floats power_of_two(Floats x) {
  Floats power, excess;
  split_exp2(x, power, excess);
  return power + power * excess;
}

// 2^-x for x >= 0.
FASTCHAN_INLINE Floats halvings(Floats x) { return power_of_two(-lesser(x, splat(40))); }

// The power ratio of a level within +-370 dB.
FASTCHAN_INLINE Floats from_db(Floats db) { return power_of_two(db * 0.332192809F); }

// The angle in turns, from 0 to 1/2, between the x axis and (x, y).
FASTCHAN_INLINE Floats turns_off_axis(Floats x, Floats y) {
  const Floats along = greater(x, -x), across = greater(y, -y);
  const Floats ratio = lesser(along, across) / (greater(along, across) + 1e-37F), u = ratio * ratio;
  const Floats tail = 0.015368311F + u * (-0.00892258925F + u * (0.00349280779F - u * 0.000648257306F));
  Floats turns = ratio * (0.159154853F + u * (-0.0530465118F + u * (0.0317490315F + u * (-0.0221476512F + u * tail))));
  turns = across > along ? 0.25F - turns : turns;
  return x < 0 ? 0.5F - turns : turns;
}

// -ln(x) for positive, normal x.
FASTCHAN_INLINE Floats minus_log(Floats x) {
  const Ints exponent = (bit_cast<Ints>(x) - 0x3f3504f3) >> 23;
  const Floats f = bit_cast<Floats>(bit_cast<Words>(x) - (bit_cast<Words>(exponent) << 23)) - 1.0F;
  const Floats tail = 0.24968907F + f * (-0.199133479F + f * (0.172782061F + f * (-0.161262479F + f * 0.0989535074F)));
  return to_floats(exponent) * -0.693147181F + f * (-0.999999968F + f * (0.500003751F + f * (-0.33334606F + f * tail)));
}

struct Complex {
  Floats re, im;
};

FASTCHAN_INLINE Complex operator*(Complex a, Complex b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
FASTCHAN_INLINE Complex operator*(Complex a, Floats b) { return {a.re * b, a.im * b}; }
FASTCHAN_INLINE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }

FASTCHAN_INLINE Complex conjugate(Complex a) { return {a.re, -a.im}; }
FASTCHAN_INLINE Floats power_of(Complex a) { return a.re * a.re + a.im * a.im; }

// e^-x for x >= 0, to an absolute 1e-7.
FASTCHAN_INLINE Floats decay(Floats x) { return 1.0F - one_minus_exp2(x * 1.44269504F); }

// sum += a * (re + j im), as four fused operations. The parts are numbers or lanes.
template <class Part>
FASTCHAN_INLINE void add_product(Complex& sum, Complex a, Part re, Part im) {
  sum.re = (sum.re + a.re * re) - a.im * im;
  sum.im = (sum.im + a.re * im) + a.im * re;
}

// A sum of numbers times rotations, which gives that with the opposite rotations at no further cost.
struct MirroredSum {
  Complex by_cosines, by_sines;

  template <class Part>
  FASTCHAN_INLINE void add(Complex rotation, Part re, Part im) {
    by_cosines = {by_cosines.re + rotation.re * re, by_cosines.im + rotation.re * im};
    by_sines = {by_sines.re + rotation.im * re, by_sines.im + rotation.im * im};
  }
  FASTCHAN_INLINE Complex total(bool is_opposite) const {
    const float sign = is_opposite ? -1 : 1;
    return {by_cosines.re - by_sines.im * sign, by_cosines.im + by_sines.re * sign};
  }
};

// exp(j pi x) for |x| <= 1/2, negated where the top bit of `sign` is set.
FASTCHAN_INLINE Complex half_circle(Floats x, Words sign) {
  const Floats u = x * x;
  const Floats cosine = 0.99999995F + u * (-4.9347928F + u * (4.05841079F + u * (-1.33187297F + u * 0.219682424F)));
  const Floats ratio = 3.14159264F + u * (-5.16771008F + u * (2.55007739F + u * (-0.598290411F + u * 0.0776559122F)));
  sign &= 0x80000000U;
  return {cosine * bit_cast<Floats>(sign | 0x3f800000U), ratio * bit_cast<Floats>(bit_cast<Words>(x) ^ sign)};
}

// exp(j 2 pi turns), for a few turns.
FASTCHAN_INLINE Complex phasor(Floats turns) {
  const Floats shifted = 2.0F * turns + kRoundingShift;
  return half_circle(2.0F * turns - (shifted - kRoundingShift), bit_cast<Words>(shifted) << 31);
}

// The same for a phase in units of 2^-32 turns.
FASTCHAN_INLINE Complex phasor(Words phase) {
#ifdef __CUDA_ARCH__
  const float angle = to_floats(bit_cast<Ints>(phase)) * (6.28318531F * 0x1p-32F);
  return {__cosf(angle), __sinf(angle)};  // the GPU's own, within 5e-7
#else
  return half_circle(to_floats(bit_cast<Ints>(phase << 1)) * 0x1p-32F, phase + 0x40000000U);
#endif
}

template <class D>
FASTCHAN_INLINE D nearest_whole(D value) {
  return (value + 0x1.8p52) - 0x1.8p52;
}

// Removes the whole turns while the phase is still in float64.
template <class D>
FASTCHAN_INLINE D part_turn(D turns) {
  return turns - nearest_whole(turns);
}

// sin(pi x) for |x| <= 1/2, to 1e-13.
FASTCHAN_INLINE Doubles sin_pi(Doubles x) {
  const Doubles u = x * x;
  const Doubles tail =
      -0.59926443408279995 + u * (0.082144795781849606 + u * (-0.0073640093905851271 + u * 0.00044749730399676731));
  return x * (3.1415926535896359 + u * (-5.1677127799881699 + u * (2.5501640359157465 + u * tail)));
}

// In float64, for a direction whose error would grow into a phase with time or distance.
struct ExactPhasor {
  Doubles cosine, sine;

  FASTCHAN_INLINE explicit ExactPhasor(Doubles turns) {
    turns = part_turn(turns);
    const Doubles half_sine = sin_pi(turns), half_cosine = sin_pi(0.5 - greater(turns, 0.0 - turns));
    cosine = 1.0 - 2.0 * half_sine * half_sine;
    sine = 2.0 * half_sine * half_cosine;
  }
  FASTCHAN_INLINE Complex rounded() const { return {to_floats(cosine), to_floats(sine)}; }
};

}  // namespace fastchan::FASTCHAN_LEVEL
