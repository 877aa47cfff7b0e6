// One distribution of the data's SINR, and one price on a NACK.
//
// In dB, the SINR is the SRS's prediction, plus a regression on the SINRs that were measured, plus an offset, plus the
// prediction's own error. The offset holds for a while and then jumps to where it has often been. How long it holds is
// not known, so there is a histogram for each of a few dwell times. ACKs and measured SINRs both update them.
#pragma once

#include "core/rows.hpp"
#include "jobs/adapter.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// The offset's spread before any outcome. It leans upwards, since a NACK soon corrects hope, and no ACK corrects fear.
constexpr float kBelowDb = 0.6F, kAboveDb = 1.2F;
constexpr float kOutcomeMemory = 1000;  // grants
constexpr float kProbationAcks = 256;   // more than NACKs, until measures that were belied count again
constexpr float kStray = 0.02F;         // the share of jumps that go where the offset has never been

// What the SRS promise for one part of the band and one precoder.
struct Promise {
  double sinr_db[kOrders];
  float spread_db, power_db;
  int layers;
};

struct Choice {
  int mcs;
  float bler, bits, worth;
};

FASTCHAN_INLINE float exponential(float x) { return get(x > 0 ? 1.0F / decay(splat(x)) : decay(splat(-x)), 0); }

// Close to the normal distribution function, with longer tails.
FASTCHAN_INLINE Floats logistic(Floats deviate) {
  const Floats tail = decay(1.7F * greater(deviate, -deviate));
  return (deviate > 0.0F ? splat(1) : tail) / (1.0F + tail);
}

class Belief {
 public:
  FASTCHAN_INLINE Belief(const AdapterSetup& setup, Pointer<float> state, Pointer<Index> marks)
      : setup_(setup),
        marks_(marks),
        own_(state),
        now_(state + 2 * kPadding),
        often_(now_ + kDwells * kOffsets),
        moments_(often_ + kDwells * kOffsets),
        towards_(moments_ + kFeatures * kFeatures),
        weights_(towards_ + kFeatures),
        recent_(weights_ + kFeatures),
        records_(recent_ + 2 * kRecent) {
    if (own_[kPrice] > 0) return;
    own_[kPrice] = 0.03F / setup.bler_target;
    for (Index dwell = 0; dwell < kDwells; ++dwell) {
      own_[kTrust + dwell] = dwell + 1 == kDwells ? 0.7F : 0.1F;
      for (Index i = 0; i < kOffsets; i += kLanes) {
        const Floats offset = offsets(i), deviate = offset / (offset < 0.0F ? splat(kBelowDb) : splat(kAboveDb));
        const Floats first = 0.8F / (kBelowDb + kAboveDb) * widths(i) * decay(0.5F * deviate * deviate);
        store(now_ + (dwell * kOffsets + i), first);
        store(often_ + (dwell * kOffsets + i), first);
      }
    }
  }

  // The chance of each offset in `slot`.
  FASTCHAN_INLINE void offsets_in(Index slot, Slice<float> chances) const {
    fill(chances, kOffsets, 0);
    for (Index dwell = 0; dwell < kDwells; ++dwell) {
      const float stays = staying(dwell, slot);
      for (Index i = 0; i < kOffsets; i += kLanes) add_at(chances, i, own_[kTrust + dwell] * moved(dwell, i, stays));
    }
  }

  // The MCS with the most bits to expect, less the price of its NACKs. `schemes` is [mcs, kSchemeSize].
  FASTCHAN_INLINE Choice choose(const Promise& promise, Pointer<const float> schemes, Slice<float> chances) const {
    float inputs[kFeatures];
    const float shift = regression(promise, inputs), spread = spread_of(promise);
    // Counted in blocks of this grant's usual size, so that one price serves every allocation.
    const float usual =
        own_[kUsualShare] * schemes[(setup_.num_mcs - 1) * kSchemeSize] / static_cast<float>(promise.layers);
    const float stake = own_[kPrice] * usual;
    Choice best{0, 1, 0, -1};
    for (int mcs = setup_.num_mcs - 1; mcs >= 0; --mcs) {
      const Pointer<const float> scheme = schemes + mcs * kSchemeSize;
      if (scheme[0] + stake + (setup_.harq ? usual : 0) < best.worth) break;
      const float margin = margin_of(promise, scheme) + shift + own_[kHope];
      if (margin + own_[kHighest] + 3 * spread < 0 && mcs > 0) continue;
      const float variance = spread * spread + scheme[2] * scheme[2], passes = chance_of(margin, variance, chances);
      float worth = passes * (scheme[0] + stake);
      // A second copy doubles the power, and takes the slot of a usual block.
      if (setup_.harq) worth += (chance_of(margin + 3, variance, chances) - passes) * scheme[0] + passes * usual;
      if (worth > best.worth) best = {mcs, 1 - passes, passes * scheme[0], worth};
    }
    const int mcs = best.bler > 0.9F ? 0 : best.mcs;
    const Pointer<const float> scheme = schemes + mcs * kSchemeSize;
    const float passes =
        chance_of(margin_of(promise, scheme) + shift, spread * spread + scheme[2] * scheme[2], chances);
    return {mcs, 1 - passes, passes * scheme[0], best.worth};
  }

  FASTCHAN_INLINE void remember(Index slot, const Promise& promise, Pointer<const float> schemes, int mcs) const {
    const Pointer<float> record = records_ + slot % setup_.records * kRecordSize;
    const Pointer<const float> scheme = schemes + mcs * kSchemeSize;
    float inputs[kFeatures];
    record[kShift] = regression(promise, inputs);
    record[kPromised] = static_cast<float>(promise.sinr_db[kMeasuredOrder]);
    record[kPowerDb] = promise.power_db;
    record[kMargin] = margin_of(promise, scheme);
    record[kWidth] = scheme[2];
    record[kSpread] = promise.spread_db;
    record[kMcs] = static_cast<float>(mcs);
    for (Index i = 0; i < kFeatures; ++i) record[kInputs + i] = inputs[i];
    const float spread = spread_of(promise), variance = spread * spread + scheme[2] * scheme[2];
    Floats passes[kOffsets / kLanes];
    for (Index i = 0; i < kOffsets; i += kLanes)
      passes[i / kLanes] = passing(record[kMargin] + record[kShift], variance, offsets(i), widths(i));
    for (Index dwell = 0; dwell < kDwells; ++dwell) {
      const float stays = staying(dwell, slot);
      Floats sum{};
      for (Index i = 0; i < kOffsets; i += kLanes) sum += moved(dwell, i, stays) * passes[i / kLanes];
      record[kForetold + dwell] = lesser(lane_sum(sum), 1.0F);
    }
    marks_[1 + slot % setup_.records] = slot + 1;
    own_[kGrants] = lesser(own_[kGrants] + 1, 64.0F);
    const float share = scheme[0] * static_cast<float>(promise.layers) / schemes[(setup_.num_mcs - 1) * kSchemeSize];
    own_[kUsualShare] += (share - own_[kUsualShare]) / own_[kGrants];
    own_[kShiftSquare] += (record[kShift] * record[kShift] - own_[kShiftSquare]) / own_[kGrants];
    own_[kUsualPromise] += (record[kPromised] - promise.power_db - own_[kUsualPromise]) / own_[kGrants];
  }

  // The promises of the grants under way were for a channel that is gone, so their outcomes say nothing of the offset.
  FASTCHAN_INLINE void forget_grants() const {
    for (Index i = 1; i <= setup_.records; ++i) marks_[i] = lesser(marks_[i], Index{0});
  }

  // `sinr_db` is NaN if it was not measured.
  FASTCHAN_INLINE void take(Index slot, int mcs, bool ack, float sinr_db) const {
    Index& mark = marks_[1 + slot % setup_.records];
    if (mark == -(slot + 1)) return;
    const Pointer<const float> record = records_ + slot % setup_.records * kRecordSize;
    const bool is_known = mark == slot + 1, is_granted = is_known && record[kMcs] == static_cast<float>(mcs);
    mark = mark > slot + 1 ? mark : -(slot + 1);
    if (ack || mcs > 0) steer(ack);  // no price prevents the errors of the lowest MCS
    if (!is_known) return;
    const float spread = spread_of({{}, record[kSpread], 0, 0});
    const bool is_measured = within(sinr_db, 200) && (!is_granted || is_credible(record, ack, sinr_db));
    const float measure = setup_.sinr_error_db * setup_.sinr_error_db;
    float& measured_share = own_[kMeasuredShare + static_cast<int>(ack)];
    measured_share += (static_cast<float>(is_measured) - measured_share) / 8;
    if (is_measured) {
      const float error = lesser(greater(sinr_db + own_[kBias] - record[kPromised], -25.0F), 15.0F),
                  left = error - record[kShift];
      update(slot, nullptr, [&](Floats offset, Floats width) {
        const Floats scale = root(spread * spread + measure + width * width / 8.0F);
        const Floats below = logistic((left - offset) / scale);
        return below * (1.0F - below) / scale + 1e-5F;
      });
      if (is_granted) {
        const float share = spread * spread / (spread * spread + measure);
        const float passes = expected([&](Floats offset, Floats /*width*/) {
          const Floats margin = record[kMargin] + record[kShift] + offset + share * (left - offset);
          return logistic(margin / __builtin_sqrtf(record[kWidth] * record[kWidth] + share * measure));
        });
        learn_bias(record, ack, passes);
      }
      // Clear jumps are the histograms' to follow, and would only blur the regression.
      const float small = 4 + 4 * record[kSpread] * record[kSpread];
      note_error(record, error - expected([&](Floats offset, Floats /*width*/) {
                           return offset * offset * offset / (offset * offset + small);
                         }));
    } else if (is_granted) {
      const float margin = record[kMargin] + record[kShift],
                  variance = spread * spread + record[kWidth] * record[kWidth];
      // Where the prediction is unsure, a fade makes a run of NACKs, which is no jump.
      const float weight = 1 / (1 + 0.035F * spread * spread * spread * spread);
      // As a sample of the regression, an ACK is one step of Fisher's scoring.
      const float passes =
          expected([&](Floats offset, Floats width) { return passing(margin, variance, offset, width); });
      const float slope =
          expected([&](Floats offset, Floats width) {
            return passing(margin + 0.25F, variance, offset, width) - passing(margin - 0.25F, variance, offset, width);
          }) * 2 +
          1e-4F;
      // Some receivers measure only what decodes. The NACKs are then no fair sample, and the bias must still feel them.
      const bool is_fair = ack || own_[kMeasuredShare + 1] < own_[kMeasuredShare] + 0.5F || own_[kProbation] > 0;
      if (is_fair) {
        fit(record, weight * slope * slope / (passes * (1 - passes) + 1e-3F),
            record[kShift] + (static_cast<float>(ack) - passes) / slope);
      } else {
        learn_bias(record, false, passes / 2);
      }
      // Outcomes in a row are alike for less long than they take to arrive, so a dwell time is judged by what it
      // foretold.
      float evidence[kDwells];
      for (Index dwell = 0; dwell < kDwells; ++dwell)
        evidence[dwell] = (ack ? record[kForetold + dwell] : 1 - record[kForetold + dwell]) + 1e-3F;
      update(slot, is_fair ? evidence : nullptr, [&](Floats offset, Floats width) {
        return decay(minus_log(passing(ack ? margin : -margin, variance, ack ? offset : -offset, width) + 1e-4F) *
                     weight);
      });
    }
  }

 private:
  enum Own : std::uint8_t {
    kPrice,
    kOutcomes,
    kUpdates,
    kGrants,
    kUsualShare,
    kUsualPromise,
    kUsualError,
    kMeasured,
    kBias,
    kBiasPrecision,
    kLeftSquare,
    kPromisedSquare,
    kShiftSquare,
    kHighest,
    kHope,
    kBelied,
    kProbation,
    kMeasuredShare,  // of NACKs, and of ACKs
    kTrust = kMeasuredShare + 2
  };
  enum Record : std::uint8_t {
    kShift,
    kPromised,
    kPowerDb,
    kMargin,
    kWidth,
    kSpread,
    kMcs,
    kForetold,
    kInputs = kForetold + kDwells
  };
  static constexpr int kMeasuredOrder = 2;

  static FASTCHAN_INLINE float margin_of(const Promise& promise, Pointer<const float> scheme) {
    return static_cast<float>(promise.sinr_db[static_cast<int>(scheme[3])]) - scheme[1];
  }

  // A measure that its own outcome belies is dropped. If many are, the ACKs steer alone until they have
  // settled, and the bias follows them.
  FASTCHAN_INLINE bool is_credible(Pointer<const float> record, bool ack, float sinr_db) const {
    const float error = sinr_db - record[kPromised], margin = record[kMargin] + error + own_[kBias];
    const float against = ack ? -margin : margin;
    const bool is_belied = against > 4 * (1 + record[kWidth] + setup_.sinr_error_db);
    // Four in a row that are far off will do, or fifteen that are merely on the wrong side.
    own_[kBelied] += ((is_belied ? 3.0F : static_cast<float>(against > 0)) - own_[kBelied]) / 16;
    if (own_[kBelied] > 0.6F) own_[kProbation] = kProbationAcks;
    if (own_[kProbation] == 0) return !is_belied;
    own_[kProbation] = lesser(own_[kProbation] + (ack ? -1.0F : 1.0F), kProbationAcks);
    const float bias = record[kShift] + expected([](Floats offset, Floats /*width*/) { return offset; }) - error;
    own_[kBias] += (bias - own_[kBias]) / 16;
    own_[kBiasPrecision] = 0;
    return false;
  }

  // An outcome shows how far the measure is from what decodes. `passes` is the chance that the measure gave it.
  FASTCHAN_INLINE void learn_bias(Pointer<const float> record, bool ack, float passes) const {
    const float measure = setup_.sinr_error_db * setup_.sinr_error_db;
    const float slope = 1.7F / __builtin_sqrtf(record[kWidth] * record[kWidth] + measure);
    own_[kBiasPrecision] =
        0.998F * own_[kBiasPrecision] + slope * slope * greater(passes * (1 - passes), ack ? 0.0F : 0.25F);
    own_[kBias] += slope * (static_cast<float>(ack) - passes) / (own_[kBiasPrecision] + 1);
  }

  // From -27 to 11 dB, and closest about 0.
  static FASTCHAN_INLINE Floats offsets(Index i) {
    const Floats place = places_from(i) - 37.0F;
    return place * (0.12F + 0.00045F * place * place);
  }
  static FASTCHAN_INLINE Floats widths(Index i) {
    const Floats place = places_from(i) - 37.0F;
    return 0.12F + 0.00135F * place * place;
  }

  // Over the offset as it was at the last update.
  template <class Value>
  FASTCHAN_INLINE float expected(Value value) const {
    Floats sum{};
    for (Index i = 0; i < kOffsets; i += kLanes) {
      Floats chance{};
      for (Index dwell = 0; dwell < kDwells; ++dwell)
        chance += own_[kTrust + dwell] * load<Floats>(now_ + (dwell * kOffsets + i));
      sum += chance * value(offsets(i), widths(i));
    }
    return lane_sum(sum);
  }

  FASTCHAN_INLINE float staying(Index dwell, Index slot) const {
    const float dwells_ms[kDwells] = {2, 20, 200, 5000};
    return exponential(-static_cast<float>(greater(slot - marks_[0], Index{0})) * setup_.slot_ms / dwells_ms[dwell]);
  }

  FASTCHAN_INLINE Floats moved(Index dwell, Index i, float stays) const {
    const Floats anywhere = (1 - kStray) * load<Floats>(often_ + (dwell * kOffsets + i)) + kStray / 39 * widths(i);
    return stays * load<Floats>(now_ + (dwell * kOffsets + i)) + (1 - stays) * anywhere;
  }

  static FASTCHAN_INLINE Floats passing(float margin, float variance, Floats offset, Floats width) {
    return logistic((margin + offset) / root(variance + width * width / 8.0F));
  }

  static FASTCHAN_INLINE float chance_of(float margin, float variance, Slice<float> chances) {
    Floats passes{};
    for (Index i = 0; i < kOffsets; i += kLanes)
      passes += lanes_at(chances, i) * passing(margin, variance, offsets(i), widths(i));
    return lesser(lane_sum(passes), 1.0F);
  }

  // Measured SINRs may explain part of what the SRS leave open. Without them, swings of the promise that the ACKs belie
  // stand for as many that it missed.
  FASTCHAN_INLINE float spread_of(const Promise& promise) const {
    const float left = lesser((own_[kLeftSquare] + 1e-3F) / (own_[kPromisedSquare] + 1e-3F), 1.0F);
    return __builtin_sqrtf(promise.spread_db * promise.spread_db * left +
                           (own_[kMeasured] > 0 ? 0 : own_[kShiftSquare]));
  }

  template <class Likelihood>
  FASTCHAN_INLINE void update(Index slot, const float* foretold, Likelihood likelihood) const {
    Floats own[kOffsets / kLanes];
    for (Index i = 0; i < kOffsets; i += kLanes) own[i / kLanes] = likelihood(offsets(i), widths(i));
    own_[kUpdates] = lesser(own_[kUpdates] + 1, 10 * kOutcomeMemory);
    float total = 0, highest = -30;
    for (Index dwell = 0; dwell < kDwells; ++dwell) {
      const float stays = staying(dwell, slot);
      // An offset that does not last meets few ACKs, and each says little of it, so it takes longer steps to learn from
      // them.
      const float haste[kDwells] = {30, 10, 3, 1};
      const float rate = 1 / (lesser(own_[kUpdates] / (foretold != nullptr ? haste[dwell] : 1), kOutcomeMemory) + 10);
      const Pointer<float> now = now_ + dwell * kOffsets, often = often_ + dwell * kOffsets;
      Floats sum{}, mean{};
      for (Index i = 0; i < kOffsets; i += kLanes) {
        const Floats chance = moved(dwell, i, stays) * own[i / kLanes] + 1e-20F;
        store(now + i, chance);
        sum += chance;
      }
      const float evidence = lane_sum(sum);
      for (Index i = 0; i < kOffsets; i += kLanes) {
        const Floats chance = load<Floats>(now + i) / evidence;
        store(now + i, chance);
        store(often + i, load<Floats>(often + i) + rate * (chance - load<Floats>(often + i)));
        mean += chance * offsets(i);
      }
      highest = greater(highest, lane_sum(mean));
      total += own_[kTrust + dwell] *= foretold != nullptr ? foretold[dwell] : evidence;
    }
    for (Index dwell = 0; dwell < kDwells; ++dwell)
      own_[kTrust + dwell] = (1 - 4e-4F) * own_[kTrust + dwell] / total + 1e-4F;
    // ACKs never show how much more would have passed. An offset that lasts is worth a NACK to find, so choices count
    // on the upper side of its distribution.
    const Pointer<float> lasting = now_ + (kDwells - 1) * kOffsets;
    Index median = kOffsets - 1;
    float upper = lasting[median];
    while (upper < 0.5F && median > 0) upper += lasting[--median];
    Floats above{};
    for (Index i = 0; i < kOffsets; i += kLanes)
      above += load<Floats>(lasting + i) * greater(offsets(i) - get(offsets(median), 0), Floats{});
    own_[kHope] = 2 * own_[kTrust + kDwells - 1] * lane_sum(above);
    own_[kHighest] = greater(highest, 0.0F) + 1;
    marks_[0] = greater(marks_[0], slot);
  }

  // What to add to the promise. `recent_` holds the last errors of the promises, and those promises at full power.
  FASTCHAN_INLINE float regression(const Promise& promise, float (&inputs)[kFeatures]) const {
    const float promised = static_cast<float>(promise.sinr_db[kMeasuredOrder]) - promise.power_db;
    const float doubt = promise.spread_db / (1 + promise.spread_db), known = own_[kMeasured] >= kRecent ? 1 : 0;
    for (Index i = 0; i < kRecent; ++i) {
      inputs[i] = recent_[i] - own_[kUsualError];
      inputs[kRecent + i] = recent_[kRecent + i] - promised;
    }
    // From ACKs alone, only how far to believe the promise's swings is learned.
    const float swing = own_[kUsualPromise] - promised;
    const float others[] = {
        2,     own_[kUsualError], 2.0F * static_cast<float>(promise.layers - 1), doubt * (inputs[0] + inputs[kRecent]),
        swing, doubt * swing};
    float shift = 0;
    for (Index i = 0; i < kFeatures; ++i) {
      inputs[i] = (i + 2 < kFeatures ? known : 1) * (i < 2 * kRecent ? inputs[i] : others[i - 2 * kRecent]);
      shift += weights_[i] * inputs[i];
    }
    return lesser(greater(shift, -25.0F), 15.0F);
  }

  FASTCHAN_INLINE void note_error(Pointer<const float> record, float error) const {
    own_[kMeasured] = lesser(own_[kMeasured] + 1, kOutcomeMemory);
    const float left = error - record[kShift], rate = 1 / lesser(own_[kMeasured], 200.0F);
    own_[kLeftSquare] += rate * (0.6F * left * left - own_[kLeftSquare]);
    own_[kPromisedSquare] += rate * (record[kSpread] * record[kSpread] - own_[kPromisedSquare]);
    own_[kUsualError] += (error - own_[kUsualError]) / lesser(own_[kMeasured], 32.0F);
    for (Index i = kRecent - 1; i > 0; --i) {
      recent_[i] = recent_[i - 1];
      recent_[kRecent + i] = recent_[kRecent + i - 1];
    }
    recent_[0] = error;
    recent_[kRecent] = record[kPromised] - record[kPowerDb];
    const float weight = 1 / (own_[kLeftSquare] + 0.03F);
    fit(record, weight, error);
  }

  // Ridge regression with forgetting, solved by one sweep of Gauss and Seidel for each sample. A sample's `weight` is
  // one over its variance.
  FASTCHAN_INLINE void fit(Pointer<const float> record, float weight, float target) const {
    constexpr float kRidge = 30, kKeep = 1 - 1 / kOutcomeMemory;
    const Index first = own_[kMeasured] > 0 ? 0 : kFeatures - 2;
    for (Index i = first; i < kFeatures; ++i) {
      const Pointer<float> row = moments_ + i * kFeatures;
      float rest = towards_[i] = kKeep * towards_[i] + record[kInputs + i] * weight * target;
      for (Index j = first; j < kFeatures; ++j) {
        row[j] = kKeep * row[j] + weight * record[kInputs + i] * record[kInputs + j];
        rest -= row[j] * weights_[j];
      }
      weights_[i] += (rest - kRidge * weights_[i]) / (row[i] + kRidge);
    }
  }

  // The price is the Lagrange multiplier of the BLER target. Its steps shrink, since a steady price is the best one.
  FASTCHAN_INLINE void steer(bool ack) const {
    own_[kOutcomes] = lesser(own_[kOutcomes] + 1, 10 * kOutcomeMemory);
    const float step = setup_.price_step * (1 + 5 / (1 + own_[kOutcomes] / 300)), aim = 0.985F * setup_.bler_target;
    own_[kPrice] = lesser(greater(own_[kPrice] * exponential(step * (static_cast<float>(!ack) - aim)), 0.2F),
                          2 / setup_.bler_target);
  }

  const AdapterSetup& setup_;
  Pointer<Index> marks_;  // the slot of the last update, then each record's slot plus 1; negated once it is answered
  Pointer<float> own_, now_, often_, moments_, towards_, weights_, recent_, records_;
};

}  // namespace fastchan::FASTCHAN_LEVEL
