// Predicts one hop of the band from its SRS, with statistics that are learned from them as they come.
//
// Each block of tones is split into modes of delay, one a lane. A mode has one lattice predictor (Burg's, updated
// recursively) for all blocks and antennas. Everything is scaled so that the noise of a mode is 1.
#pragma once

#include "jobs/adapter.hpp"
#include "kernels/link/receiver.hpp"

namespace fastchan::FASTCHAN_LEVEL {

constexpr float kLatticeMemory = 1024, kErrorMemory = 128, kNoiseMemory = 32, kJumpMemory = 128;  // SRS
constexpr float kSurprise =
    1.8F;  // nepers; the past is dropped when the errors' power has lately been so far from its usual

// Complex rows in a user's state: `width` real parts, and then as many imaginary ones.
struct Kept {
  Pointer<float> data;
  Index width;

  FASTCHAN_INLINE Complex get(Index row, Index i) const {
    return {load<Floats>(data + (2 * row * width + i)), load<Floats>(data + ((2 * row + 1) * width + i))};
  }
  FASTCHAN_INLINE void put(Index row, Index i, Complex value) const {
    store(data + (2 * row * width + i), value.re);
    store(data + ((2 * row + 1) * width + i), value.im);
  }
  FASTCHAN_INLINE Kept from(Index row) const { return {data + 2 * row * width, width}; }
};

FASTCHAN_INLINE Complex table_at(View<const float> table, Index row, Index width, Index i) {
  return {load<Floats>(table + (2 * row * width + i)), load<Floats>(table + ((2 * row + 1) * width + i))};
}

FASTCHAN_INLINE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }

FASTCHAN_INLINE float turns_of(Complex sums) {
  const float im = lane_sum(sums.im), turns = get(turns_off_axis(splat(lane_sum(sums.re)), splat(im)), 0);
  return im < 0 ? -turns : turns;
}

constexpr Index kSeriesAtOnce = 2;  // series whose lattices run side by side, since each stage waits for the last

// The working memory of a predictor.
struct PredictorScratch {
  Rows tones, products, modes, stages;

  static FASTCHAN_INLINE Index floats(const AdapterSetup& setup) {
    return 2 * ((2 * setup.links() + 1) * setup.hop_width() +
                (2 * setup.blocks * setup.links() + kSeriesAtOnce * kStages) * kModes);
  }
  static FASTCHAN_INLINE PredictorScratch take(Scratch& scratch, const AdapterSetup& setup) {
    return {take_rows(scratch, setup.links(), setup.hop_width()),
            take_rows(scratch, setup.links() + 1, setup.hop_width()),
            take_rows(scratch, 2 * setup.blocks * setup.links(), kModes),
            take_rows(scratch, kSeriesAtOnce * kStages, kModes)};
  }
};

class Predictor {
 public:
  FASTCHAN_INLINE Predictor(const AdapterSetup& setup, Pointer<float> state, Pointer<Index> marks,
                            const PredictorScratch& work)
      : setup_(setup),
        work_(work),
        series_(setup.blocks * setup.links()),
        marks_(marks),
        own_(state),
        reflections_{state + 2 * kPadding, kModes},
        products_(reflections_.from(kStages)),
        energies_(products_.from(kStages)),
        response_(energies_.from(kStages)),
        powers_(response_.from(kMostAhead)),
        lagged_(powers_.from(1)),
        backward_(lagged_.from(kPast + 1)),
        path_(backward_.from(series_ * kStages)),
        previous_{path_.from(series_ * kPath).data, setup.hop_width()},
        jamming_(previous_.from(kLikenessLags * setup.links()).data) {}

  FASTCHAN_INLINE bool has_heard() const { return own_[kHeard] > 0; }

  // `y` is complex [link, symbol, tone]. Returns whether the channel has changed past what its errors were.
  FASTCHAN_INLINE bool hear(Pointer<const float> y, double noise, Pointer<const float> rb_noise, Index slot) const {
    const Index steps = steps_since(slot);
    read(y, noise);
    for (Index i = 0; i < setup_.receiver.tones / setup_.hops; ++i) jamming_[i] = 1 / rb_noise[setup_.rbs[i]];
    watch_for_jumps();
    if (steps > kStages) restart();
    centre();
    for (Index step = 1; step < steps && own_[kCount] > 0; ++step) skip();
    if (own_[kJumps] > 0 && own_[kCount] > 0) align();
    bool is_surprised = false;
    do {
      analyse();
      learn();
      is_surprised = is_surprised || __builtin_fabsf(own_[kSurprised]) > kSurprise;
      if (__builtin_fabsf(own_[kSurprised]) > kSurprise) restart();
    } while (own_[kCount] == 0);
    marks_[kLast] = slot;
    own_[kHeard] = lesser(own_[kHeard] + 1, 2 * kJumpMemory);
    return is_surprised;
  }

  // Adds to `gram` from `first_tone` on what data in `slot` should meet. Returns the relative variance of its mean
  // gain.
  FASTCHAN_INLINE float predict(Index slot, const Gram& gram, Index first_tone) const {
    const float periods =
        (static_cast<float>(slot - marks_[kLast]) + setup_.data_lead) / static_cast<float>(marks_[kStride]);
    const float ahead = lesser(greater(periods, 0.0F), static_cast<float>(kMostAhead + kPast - kTaps));
    const auto whole = static_cast<Index>(ahead);
    const Index last = whole + kTaps - kPast;
    // The grants after this one will reach about as far as those after the SRS before did.
    if (own_[kAhead] < static_cast<float>(last)) extrapolate(greater(last, static_cast<Index>(own_[kReach])));
    own_[kReach] = static_cast<float>(last);
    // The lattice predicts SRS. The data lies between them, and is interpolated about the middle of the spectrum.
    const float t = ahead - static_cast<float>(whole);
    const auto step = static_cast<Index>(t * kFractions);
    const Index row = (static_cast<Index>(own_[kDoppler]) * (kFractions + 1) + step) * (kTaps + 1);
    const auto entry = [&](Index i) {
      const float low = setup_.interpolators[row + i];
      return low + (t * kFractions - static_cast<float>(step)) * (setup_.interpolators[row + kTaps + 1 + i] - low);
    };
    Complex weights[kTaps], turn = phasor(splat(own_[kRotation] * (t + kPast - 1)));
    const Complex back = phasor(splat(-own_[kRotation]));
    float past = 0, future = 0;
    for (Index i = 0; i < kTaps; ++i, turn = turn * back) {
      weights[i] = turn * splat(entry(i));
      (whole + i < kPast ? past : future) += entry(i) * entry(i);
    }
    Floats gain{}, variance{};
    const Slice<float> missed = work_.stages.data;
    for (Index m = 0; m < kModes; m += kLanes) {
      Floats growth{};  // what each innovation that is yet to come adds to the error
      for (Index next = 1; next <= last; ++next) {
        Complex reach{};
        for (Index i = greater(next + kPast - 1 - whole, Index{0}); i < kTaps; ++i)
          reach = response_.get(whole + i + 1 - kPast - next, m) * weights[i] + reach;
        growth += power_of(reach);
      }
      const Complex powers = powers_.get(0, m);
      const Floats signal = greater(powers.im - 1.0F, Floats{}), error = greater(powers.re, splat(1));
      const Floats unknown = lesser(
          greater(error * growth - future + past * (1.0F - 1.0F / error), Floats{}) + entry(kTaps) * signal, signal);
      put_at(missed, m, unknown);
      for (Index s = 0; s < series_; ++s) {
        Complex mode{};
        for (Index i = 0; i < kTaps; ++i) mode = path_.get(s * kPath + whole + i, m) * weights[i] + mode;
        work_.modes.put(s, m, mode);
        gain += power_of(mode) + unknown;
        variance += unknown * (2.0F * power_of(mode) + unknown);
      }
    }
    float unknown = 0;
    for (Index m = 0; m < kModes; ++m) unknown += missed[m];
    expand(gram, first_tone,
           unknown * static_cast<float>(setup_.blocks * setup_.receiver.rx) / static_cast<float>(setup_.hop_tones));
    const float total = lane_sum(gain) + 1e-9F, scale = (own_[kSeenSquare] + 1e-20F) / (own_[kModelSquare] + 1e-20F);
    return lesser(scale * lane_sum(variance) / (total * total), 1.0F);
  }

 private:
  enum Own : std::uint8_t {
    kHeard,
    kCount,
    kAhead,
    kReach,
    kNoise,
    kNoiseCount,
    kStepRate,
    kCentre,
    kSlopeRe,
    kSlopeIm,
    kRotation,
    kDoppler,
    kSurprised,
    kJumps,
    kLikeSquare,
    kSeenSquare,
    kModelSquare,
    kLike
  };
  static_assert(kLike + 2 * kLikenessLags <= 2 * kPadding);
  enum Mark : std::uint8_t { kLast, kStride, kGap, kRepeats };

  FASTCHAN_INLINE void restart() const { own_[kCount] = own_[kSurprised] = 0; }

  // In periods. Gaps that repeat are the period, however the SRS is configured.
  FASTCHAN_INLINE Index steps_since(Index slot) const {
    const Index gap = has_heard() ? slot - marks_[kLast] : setup_.period;
    marks_[kRepeats] = gap == marks_[kGap] ? marks_[kRepeats] + 1 : 0;
    marks_[kGap] = gap;
    if (!has_heard() || (marks_[kRepeats] >= 5 && gap != marks_[kStride] && gap > 0)) {
      marks_[kStride] = gap;
      restart();
    }
    return (gap + marks_[kStride] / 2) / marks_[kStride];
  }

  // The mean of the symbols, over a running mean of the noise that lets go of its past when the gain steps.
  FASTCHAN_INLINE void read(Pointer<const float> y, double noise) const {
    const auto deviation = static_cast<float>(__builtin_sqrt(noise));
    const float chance =
        1 + 3.5F / __builtin_sqrtf(static_cast<float>(setup_.links() * setup_.symbols * setup_.hop_tones));
    const bool stepped = greater(deviation, own_[kNoise]) > chance * lesser(deviation, own_[kNoise]);
    own_[kStepRate] += (static_cast<float>(stepped) - own_[kStepRate]) / 16;
    own_[kNoiseCount] = stepped || own_[kStepRate] > 0.25F ? 1 : lesser(own_[kNoiseCount] + 1, kNoiseMemory);
    own_[kNoise] = own_[kNoiseCount] == 1 ? deviation : own_[kNoise] + (deviation - own_[kNoise]) / own_[kNoiseCount];
    const Floats scale = splat(1 / (own_[kNoise] * __builtin_sqrtf(static_cast<float>(setup_.symbols))));
    for (Index link = 0; link < setup_.links(); ++link) {
      for (Index symbol = 0; symbol < setup_.symbols; ++symbol) {
        work_.products.read(0, y + 2 * (link * setup_.symbols + symbol) * setup_.hop_tones, setup_.hop_tones);
        for (Index i = 0; i < work_.tones.width; i += kLanes)
          work_.tones.put(link, i,
                          work_.products.lanes(0, i) * scale + (symbol > 0 ? work_.tones.lanes(link, i) : Complex{}));
      }
    }
  }

  // SRS whose phase jumps cannot be predicted as they are.
  FASTCHAN_INLINE void watch_for_jumps() const {
    const float rate = 1 / lesser(own_[kHeard] + 1, kJumpMemory);
    float kept = 0, square = 0;
    for (Index lag = kLikenessLags - 1; lag >= 0; --lag) {
      Complex product{};
      Floats energy = splat(1e-9F), before = splat(1e-9F);
      for (Index link = 0, row = lag * setup_.links(); link < setup_.links(); ++link, ++row) {
        for (Index i = 0; i < setup_.hop_tones; i += kLanes) {
          const Complex now = work_.tones.lanes(link, i), then = previous_.get(row, i);
          product = now * conjugate(then) + product;
          energy += power_of(now);
          before += power_of(then);
          previous_.put(row, i, lag > 0 ? previous_.get(row - setup_.links(), i) : now);
        }
      }
      const float size = __builtin_sqrtf(lane_sum(energy)) * __builtin_sqrtf(lane_sum(before));
      const float re = lane_sum(product.re) / size, im = lane_sum(product.im) / size;
      const Pointer<float> mean = own_ + (kLike + 2 * lag);
      mean[0] += rate * (re - mean[0]);
      mean[1] += rate * (im - mean[1]);
      kept += mean[0] * mean[0] + mean[1] * mean[1];
      square += re * re + im * im;
    }
    own_[kLikeSquare] += rate * (square - own_[kLikeSquare]);
    const bool jumped = own_[kJumps] > 0,
               jumps = own_[kHeard] > 8 && kept < (jumped ? 5.0F : 2.5F) * rate * own_[kLikeSquare];
    own_[kJumps] = jumps ? 1 : 0;
    if (jumps != jumped && own_[kHeard] < 2 * kJumpMemory) restart();
  }

  // Of `rows` [link, tone] with themselves `lag` tones on, once `delay` is taken out.
  FASTCHAN_INLINE Complex slope_of(const Rows& rows, Index lag, float delay) const {
    Complex sum{};
    for (Index i = 0; i + lag < setup_.hop_tones; i += kLanes) {
      Complex own{};
      for (Index link = 0; link < setup_.links(); ++link)
        own = rows.lanes(link, i) * conjugate(rows.lanes(link, i + lag)) + own;
      const Floats apart = load<Floats>(setup_.frequencies + (i + lag)) - load<Floats>(setup_.frequencies + i);
      sum = own * phasor(part_turn_of(apart * -delay)) + sum;
    }
    return sum;
  }

  // The mean delay, from ever longer lags: the short ones are unambiguous and the long ones exact.
  FASTCHAN_INLINE float delay_of(const Rows& rows) const {
    float delay = 0;
    for (Index lag = 1; lag <= setup_.hop_tones / 2; lag *= 4)
      delay +=
          turns_of(slope_of(rows, lag, delay)) * static_cast<float>(setup_.hop_tones - 1) / static_cast<float>(lag);
    return delay;
  }

  // The modes lie about the mean delay of the recent SRS, and move only once it has left them by two.
  FASTCHAN_INLINE void centre() const {
    const Complex slope = slope_of(work_.tones, 1, 0);
    own_[kSlopeRe] += lane_sum(slope.re) - own_[kSlopeRe] / kNoiseMemory;
    own_[kSlopeIm] += lane_sum(slope.im) - own_[kSlopeIm] / kNoiseMemory;
    const float delay =
        turns_of({splat(own_[kSlopeRe]), splat(own_[kSlopeIm])}) * static_cast<float>(setup_.hop_tones - 1);
    if (__builtin_fabsf(delay - own_[kCentre]) > 2 * static_cast<float>(setup_.blocks)) restart();
    if (own_[kCount] == 0) own_[kCentre] = delay;
    turn_by(own_[kCentre]);
  }

  static FASTCHAN_INLINE Floats part_turn_of(Floats turns) {
    return turns - ((turns + kRoundingShift) - kRoundingShift);
  }

  FASTCHAN_INLINE void turn_by(float delay) const {
    for (Index i = 0; i < setup_.hop_tones; i += kLanes) {
      const Complex turn = phasor(part_turn_of(load<Floats>(setup_.frequencies + i) * delay));
      for (Index link = 0; link < setup_.links(); ++link) work_.tones.put(link, i, work_.tones.lanes(link, i) * turn);
    }
  }

  // Series `s` of the modes in `work_`, on a block's tones of `table`.
  FASTCHAN_INLINE Complex on_tones(View<const float> table, Index width, Index block, Index s, Index i) const {
    Complex by_re{}, by_im{};
    for (Index m = 0; m < kModes; ++m) {
      const Complex entry = table_at(table, block * kModes + m, width, i);
      by_re = entry * splat(work_.modes.re(s, m)) + by_re;
      by_im = entry * splat(work_.modes.im(s, m)) + by_im;
    }
    return {by_re.re - by_im.im, by_re.im + by_im.re};
  }

  // Gives the SRS the delay and each antenna's phase that bring it closest to its prediction.
  FASTCHAN_INLINE void align() const {
    const Index links = setup_.links(), ports = setup_.receiver.ports;
    if (own_[kAhead] < 1) extrapolate(1);
    for (Index s = 0; s < series_; ++s) {
      for (Index m = 0; m < kModes; m += kLanes) work_.modes.put(s, m, path_.get(s * kPath + kPast, m));
    }
    for (int round = 0; round < 2; ++round) {
      for (Index s = 0; s < series_; ++s) {
        const Index block = s / links, first = setup_.edges[2 * block], count = setup_.edges[2 * block + 2] - first;
        for (Index i = 0; i < count; i += kLanes)
          work_.products.put(s % links, first + i,
                             work_.tones.lanes(s % links, first + i) *
                                 conjugate(on_tones(setup_.synthesis, setup_.block_tones, block, s, i)));
      }
      for (Index link = 0; link < links; ++link) {
        for (Index i = setup_.hop_tones; i < work_.products.width; ++i)
          work_.products.re(link, i) = work_.products.im(link, i) = 0;
      }
      if (round == 0) turn_by(delay_of(work_.products));
    }
    for (Index first = 0; first < links; first += ports) {
      Complex sum{};
      for (Index link = first; link < first + ports; ++link) {
        for (Index i = 0; i < setup_.hop_tones; i += kLanes) sum = sum + work_.products.lanes(link, i);
      }
      const Complex turn = phasor(splat(-turns_of(sum)));
      for (Index link = first; link < first + ports; ++link) {
        for (Index i = 0; i < setup_.hop_tones; i += kLanes)
          work_.tones.put(link, i, work_.tones.lanes(link, i) * turn);
      }
    }
  }

  FASTCHAN_INLINE void analyse() const {
    for (Index s = 0; s < series_; ++s) {
      const Index block = s / setup_.links(), link = s % setup_.links(), first = setup_.edges[2 * block];
      for (Index m = 0; m < kModes; m += kLanes) {
        Complex by_re{}, by_im{};
        for (Index i = first; i < setup_.edges[2 * block + 2]; ++i) {
          const Complex entry = table_at(setup_.analysis, block * setup_.block_tones + i - first, kModes, m);
          by_re = entry * splat(work_.tones.re(link, i)) + by_re;
          by_im = entry * splat(work_.tones.im(link, i)) + by_im;
        }
        work_.modes.put(s, m, {by_re.re - by_im.im, by_re.im + by_im.re});
      }
    }
  }

  // Moves the backward errors of a few series on by samples that differ from their predictions by `errors`, which end
  // as those samples.
  template <Index kSeries, class Get, class Put>
  FASTCHAN_INLINE void advance(Index m, Complex (&errors)[kSeries], Get from, Put to) const {
    for (Index stage = kStages - 1; stage >= 0; --stage) {
      const Complex reflection = reflections_.get(stage, m);
      FASTCHAN_UNROLL
      for (Index i = 0; i < kSeries; ++i) {
        const Complex old = from(stage, i);
        errors[i] = reflection * old + errors[i];
        if (stage + 1 < kStages) to(stage + 1, i, old - conjugate(reflection) * errors[i]);
      }
    }
    for (Index i = 0; i < kSeries; ++i) to(0, i, errors[i]);
  }

  // Of one series. Returns the sample.
  template <class Get, class Put>
  FASTCHAN_INLINE Complex advance(Index m, Complex error, Get from, Put to) const {
    Complex errors[] = {error};
    advance(
        m, errors, [&](Index stage, Index) { return from(stage); },
        [&](Index stage, Index, Complex value) { to(stage, value); });
    return errors[0];
  }

  // A path holds the last samples, and then the predictions.
  FASTCHAN_INLINE void append(Index s, Index m, Complex sample) const {
    for (Index i = s * kPath; i < s * kPath + kPast - 1; ++i) path_.put(i, m, path_.get(i + 1, m));
    path_.put(s * kPath + kPast - 1, m, sample);
  }

  // The prediction stands for an SRS that is missing.
  FASTCHAN_INLINE void skip() const {
    for (Index s = 0; s < series_; ++s) {
      const Kept own = backward_.from(s * kStages);
      for (Index m = 0; m < kModes; m += kLanes)
        append(s, m,
               advance(
                   m, Complex{}, [&](Index stage) { return own.get(stage, m); },
                   [&](Index stage, Complex to) { own.put(stage, m, to); }));
    }
    own_[kAhead] = 0;
  }

  FASTCHAN_INLINE void extrapolate(Index steps) const {
    const Rows& stages = work_.stages;
    for (Index m = 0; m < kModes; m += kLanes) {
      for (Index first = 0; first < series_; first += kSeriesAtOnce) {
        const auto series = [&](Index i) { return lesser(first + i, series_ - 1); };
        const auto kept = [&](Index stage, Index i) { return backward_.get(series(i) * kStages + stage, m); };
        const auto from = [&](Index stage, Index i) { return stages.lanes(kSeriesAtOnce * stage + i, 0); };
        const auto to = [&](Index stage, Index i, Complex value) { stages.put(kSeriesAtOnce * stage + i, 0, value); };
        for (Index step = 0; step < steps; ++step) {
          Complex samples[kSeriesAtOnce] = {};
          if (step == 0) {
            advance(m, samples, kept, to);
          } else if (step + 1 < steps) {
            advance(m, samples, from, to);
          } else {
            advance(m, samples, from, [](Index, Index, Complex) {});
          }
          for (Index i = 0; i < kSeriesAtOnce; ++i) path_.put(series(i) * kPath + kPast + step, m, samples[i]);
        }
      }
    }
    own_[kAhead] = static_cast<float>(steps);
  }

  // The lattice's impulse response, and the classical spectrum that is closest to the correlation of all modes.
  FASTCHAN_INLINE void find_spectrum() const {
    const Rows& stages = work_.stages;
    Complex sums[kPast] = {};
    Floats powers{}, squares{}, energies{};
    for (Index m = 0; m < kModes; m += kLanes) {
      const auto from = [&](Index stage) { return stages.lanes(stage, m); };
      const auto to = [&](Index stage, Complex value) { stages.put(stage, m, value); };
      response_.put(0, m, advance(m, {splat(1), Floats{}}, [](Index) { return Complex{}; }, to));
      for (Index step = 1; step < kMostAhead; ++step) response_.put(step, m, advance(m, Complex{}, from, to));
      for (Index lag = 0; lag < kPast; ++lag) sums[lag] = sums[lag] + lagged_.get(lag, m);
      const Floats signal = greater(powers_.get(0, m).im - 1.0F, splat(1e-6F));
      energies += lagged_.get(kPast, m).re;
      powers += signal;
      squares += signal * signal;
    }
    const float power = lane_sum(powers), energy = lane_sum(energies) + 1e-9F;
    // Aligning a channel of few modes makes it like its prediction, whatever it is.
    const float fewness = lane_sum(squares) / (power * power) /
                          __builtin_sqrtf(static_cast<float>(setup_.blocks * setup_.receiver.ports));
    const float chance = own_[kJumps] * (0.2F + 0.64F * fewness);
    for (Complex& sum : sums) {
      sum = {splat(lane_sum(sum.re) / energy), splat(lane_sum(sum.im) / energy)};
      sum = sum *
            root(lesser(greater(power_of(sum) - chance, Floats{}) / (1 - chance), splat(1)) / (power_of(sum) + 1e-9F));
    }
    constexpr Index kTurns = 32;
    float least = 1e30F;
    for (Index first = 0; first < kTurns; first += kLanes) {
      const Floats turns = part_turn_of(places_from(first) / static_cast<float>(kTurns));
      Floats seen[kPast], misfit = splat(1e30F), doppler{};
      for (Index lag = 0; lag < kPast; ++lag)
        seen[lag] = (sums[lag] * phasor(part_turn_of(turns * -static_cast<float>(lag + 1)))).re;
      for (Index own = 0; own < setup_.dopplers; ++own) {
        Floats sum = 0.04F * turns * turns;  // a frequency offset needs evidence
        for (Index lag = 0; lag < kPast; ++lag) {
          const float classical = setup_.correlations[own * kPast + lag];
          sum += classical / static_cast<float>(lag + 1) * (classical - 2.0F * seen[lag]);
        }
        doppler = sum < misfit ? splat(static_cast<float>(own)) : doppler;
        misfit = lesser(sum, misfit);
      }
      for (int lane = 0; lane < kLanes; ++lane) {
        if (get(misfit, lane) >= least) continue;
        least = get(misfit, lane);
        own_[kDoppler] = get(doppler, lane);
        own_[kRotation] = get(turns, lane);
      }
    }
  }

  FASTCHAN_INLINE void start() const {
    for (Index m = 0; m < kModes; m += kLanes) {
      Floats power{};
      for (Index lag = 0; lag <= kPast; ++lag) lagged_.put(lag, m, Complex{});
      for (Index stage = 0; stage < kStages; ++stage) {
        reflections_.put(stage, m, {splat(stage == 0 ? 1 : 0), Floats{}});
        products_.put(stage, m, Complex{});
        energies_.put(stage, m, {splat(1e-9F), Floats{}});
        for (Index s = 0; s < series_; ++s)
          backward_.put(s * kStages + stage, m, stage == 0 ? work_.modes.lanes(s, m) : Complex{});
      }
      for (Index s = 0; s < series_; ++s) {
        for (Index i = 0; i < kPast; ++i) path_.put(s * kPath + i, m, work_.modes.lanes(s, m));
        power += power_of(work_.modes.lanes(s, m));
      }
      powers_.put(0, m, {1.0F + power * (0.02F / static_cast<float>(series_)), power / static_cast<float>(series_)});
    }
    own_[kSeenSquare] = own_[kModelSquare] = 0;
  }

  FASTCHAN_INLINE void learn() const {
    const float count = own_[kCount], series = static_cast<float>(series_);
    own_[kCount] += 1;
    own_[kAhead] = 0;
    if (count == 0) start();
    // The first errors are those of stages that had not settled, so at first the past fades faster than it grows.
    const float keep = 1 - 1 / lesser(1 + 0.8F * count, kLatticeMemory), rate = 1 / lesser(1 + count / 4, kErrorMemory);
    const Index stages = static_cast<Index>(lesser(count, static_cast<float>(kStages)));
    Floats seen{}, expected{}, variance{}, errors{}, usual{}, means{};
    for (Index m = 0; m < kModes && count > 0; m += kLanes) {
      for (Index lag = 0; lag <= kPast; ++lag) {
        Complex sum = lagged_.get(lag, m) * splat(keep);
        for (Index s = 0; s < series_; ++s) {
          const Complex past = path_.get(s * kPath + kPast - 1 - lag % kPast, m);
          sum = (lag < kPast ? work_.modes.lanes(s, m) : past) * conjugate(past) + sum;
        }
        lagged_.put(lag, m, sum);
      }
      // Rows from `series_` on carry the backward errors from stage to stage.
      for (Index s = 0; s < series_; ++s) {
        append(s, m, work_.modes.lanes(s, m));
        work_.modes.put(series_ + s, m, work_.modes.lanes(s, m));
      }
      for (Index stage = 0; stage < stages; ++stage) {
        const Complex reflection = reflections_.get(stage, m);
        Complex product = products_.get(stage, m) * splat(keep);
        const Complex sums = energies_.get(stage, m) * splat(keep);
        Floats energy = sums.re;
        for (Index s = 0; s < series_; ++s) {
          const Complex forward = work_.modes.lanes(s, m), old = backward_.get(s * kStages + stage, m);
          product = forward * conjugate(old) + product;
          energy += power_of(forward) + power_of(old);
          backward_.put(s * kStages + stage, m, work_.modes.lanes(series_ + s, m));
          work_.modes.put(s, m, forward - reflection * old);
          work_.modes.put(series_ + s, m, old - conjugate(reflection) * forward);
        }
        products_.put(stage, m, product);
        energies_.put(stage, m, {energy, sums.im + series});
        // A coefficient counts as far as it stands above what chance would make of so many samples.
        // Deep stages hold little, and wait for more of them.
        const Complex found = product * (2.0F / energy);
        const Floats weight = power_of(found) * (sums.im + series), doubt = greater(1.0F - power_of(found), Floats{});
        const Floats depth = 20.0F * static_cast<float>(stage) / (sums.im + series);
        reflections_.put(stage, m, found * (weight / (weight + doubt * (1.0F + depth * depth) + 1e-9F)));
      }
      const Floats before = powers_.get(0, m).re, mean = powers_.get(0, m).im;
      Floats power{}, own{};
      for (Index s = 0; s < series_; ++s) {
        if (stages < kStages) backward_.put(s * kStages + stages, m, work_.modes.lanes(series_ + s, m));
        const Complex sample = path_.get(s * kPath + kPast - 1, m), error = work_.modes.lanes(s, m);
        // Of an error's power 1 is noise, and so much of it is taken off the sample.
        path_.put(s * kPath + kPast - 1, m, sample - error * (1.0F / greater(before, splat(1))));
        power += power_of(error) / series;
        own += power_of(sample);
        expected += power_of(sample - error) + before;
        variance += before * (2.0F * power_of(sample - error) + before);
      }
      powers_.put(
          0, m, {before + rate * (power - before), mean + (own / series - mean) / lesser(count + 1, 4 * kErrorMemory)});
      seen += own;
      errors += power;
      usual += before;
      means += mean;
    }
    if (count > 0) {
      // Antennas and blocks fade alike to a degree that the modes do not show, and the SRS themselves do.
      const float total = lane_sum(expected), gap = (lane_sum(seen) - total) / total,
                  model = lane_sum(variance) / (total * total);
      own_[kSeenSquare] +=
          rate * (lesser(gap * gap, 50 * model * (own_[kSeenSquare] + model) / (own_[kModelSquare] + model)) -
                  own_[kSeenSquare]);
      own_[kModelSquare] += rate * (model - own_[kModelSquare]);
      // Errors also shrink as the lattice learns, which is no surprise unless the signal does too.
      const float ratio =
          greater(lane_sum(errors) / lane_sum(usual), lesser(lane_sum(seen) / (series * lane_sum(means)), 1.0F));
      const float nepers = -get(minus_log(splat(ratio + 1e-9F)), 0);
      own_[kSurprised] += (nepers * (count > 16 ? 1.0F : 0.0F) - own_[kSurprised]) / 4;
    }
    if (count < kStages || static_cast<Index>(count) % 16 == 0) find_spectrum();
    own_[kCount] = own_[kCount] > 8 * kLatticeMemory ? 4 * kLatticeMemory : own_[kCount];
  }

  FASTCHAN_INLINE void expand(const Gram& gram, Index first_tone, float unknown) const {
    const Index ports = setup_.receiver.ports;
    for (Index block = 0; block < setup_.blocks; ++block) {
      const Index first = setup_.edges[2 * block + 1], count = setup_.edges[2 * block + 3] - first;
      for (Index i = 0; i < count; i += kLanes) {
        // The gains are over the noise of the symbols' mean, and of a tone that is not jammed.
        const Floats share = places_from(i) < static_cast<float>(count)
                                 ? load<Floats>(jamming_ + (first + i)) / static_cast<float>(setup_.symbols)
                                 : Floats{};
        for (Index s = block * setup_.links(); s < (block + 1) * setup_.links(); s += ports) {
          const Complex one = on_tones(setup_.judging, setup_.block_judged, block, s, i) * root(share);
          gram.add(first_tone + first + i, one,
                   ports > 1 ? on_tones(setup_.judging, setup_.block_judged, block, s + 1, i) * root(share) : one,
                   ports);
        }
        add_at(gram.row(4), first_tone + first + i, unknown * share);
      }
    }
  }

  const AdapterSetup& setup_;
  PredictorScratch work_;
  Index series_;
  Pointer<Index> marks_;
  Pointer<float> own_;
  // `energies_` holds the number of samples as its imaginary part. `powers_` holds the power of a mode's error one
  // period ahead, with its own as the imaginary part. `lagged_` holds its correlation at each lag, and last at 0.
  Kept reflections_, products_, energies_, response_, powers_, lagged_, backward_, path_, previous_;
  Pointer<float> jamming_;
};

}  // namespace fastchan::FASTCHAN_LEVEL
