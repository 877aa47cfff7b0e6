// The link adapter: what it does with an SRS, a grant and an outcome, and whole links played through those three.
#pragma once

#include "kernels/link/belief.hpp"
#include "kernels/link/outer_loop.hpp"
#include "kernels/link/predictor.hpp"

namespace fastchan::FASTCHAN_LEVEL {

struct Grant {
  Index part, precoder;
  Choice choice;
};

class Adapter {
 public:
  static FASTCHAN_INLINE Index scratch_bytes(const AdapterSetup& setup) {
    return 4 * (PredictorScratch::floats(setup) + Gram::floats(setup.receiver) + kOffsets);
  }

  FASTCHAN_INLINE Adapter(const AdapterState& state, Index user, Scratch scratch)
      : setup_(state.setup),
        user_(user),
        floats_(state.floats + user * setup_.floats()),
        marks_(state.marks + user * setup_.marks()),
        work_(PredictorScratch::take(scratch, setup_)),
        gram_(Gram::take(scratch, setup_.receiver)),
        chances_(scratch.take<float>(kOffsets)),
        belief_(setup_, floats_ + setup_.hops * setup_.hop_floats(), marks_ + 4 * setup_.hops) {}

  FASTCHAN_INLINE const Belief& belief() const { return belief_; }

  FASTCHAN_INLINE void hear(const Soundings& heard, Index piece) const {
    const Index row = user_ * heard.count + piece;
    if (heard.noise[row] == 0) return;
    const bool is_surprised = predictor(heard.when[2 * piece + 1])
                                  .hear(heard.y + 2 * row * setup_.links() * setup_.symbols * setup_.hop_tones,
                                        heard.noise[row], heard.rb_noise + row * setup_.hop_rbs, heard.when[2 * piece]);
    if (is_surprised) belief_.forget_grants();
  }

  // Weighs each of `parts` spans of tones, whose schemes lie `step` apart, and tells `each` the best grant on it.
  template <class Each>
  FASTCHAN_INLINE Grant grant(Index slot, Pointer<const std::int32_t> spans, Index parts, Pointer<const float> schemes,
                              Index step, float power_db, bool final, Each each) const {
    const Receiver& receiver = setup_.receiver;
    float variance = 0, heard = 0;
    gram_.clear();
    for (Index hop = 0; hop < setup_.hops; ++hop) {
      if (!predictor(hop).has_heard()) continue;
      variance += predictor(hop).predict(slot, gram_, hop * (receiver.tones / setup_.hops));
      heard += 1;
    }
    belief_.offsets_in(slot, chances_);
    const float snr = exponential(0.2302585F * power_db);
    Grant best{0, 0, {0, 1, 0, -1}};
    Promise promised{};
    for (Index part = 0; part < parts; ++part) {
      // Fewer tones average less of the error, though neighbouring ones share much of it.
      const float narrowness = __builtin_sqrtf(static_cast<float>(receiver.tones) /
                                               static_cast<float>(spans[2 * part + 1]) / greater(heard, 1.0F));
      const float spread_db = 4.343F * __builtin_sqrtf(variance / greater(heard, 1.0F) * narrowness);
      Grant own{part, 0, {0, 1, 0, -1}};
      for (int layers = 1; layers <= layers_of(receiver, receiver.precoders - 1); ++layers) {
        Promise promise{{}, spread_db, power_db, layers};
        const Index precoder = best_precoder(spans + 2 * part, snr, promise);
        const Choice choice =
            belief_.choose(promise, schemes + (part * step + (layers - 1) * setup_.num_mcs * kSchemeSize), chances_);
        if (choice.worth > own.choice.worth) own = {part, precoder, choice};
        if (choice.worth > best.choice.worth) {
          best = own;
          promised = promise;
        }
      }
      each(own);
    }
    if (final && heard == static_cast<float>(setup_.hops))
      belief_.remember(slot, promised,
                       schemes + (best.part * step + (promised.layers - 1) * setup_.num_mcs * kSchemeSize),
                       best.choice.mcs);
    return best;
  }

 private:
  FASTCHAN_INLINE Predictor predictor(Index hop) const {
    return {setup_, floats_ + hop * setup_.hop_floats(), marks_ + 4 * hop, work_};
  }

  // Of those with the promise's layers, which it completes.
  FASTCHAN_INLINE Index best_precoder(Pointer<const std::int32_t> span, float snr, Promise& promise) const {
    const Receiver& receiver = setup_.receiver;
    Index best = -1;
    Shortfall least;
    for (Index precoder = 0; precoder < receiver.precoders; ++precoder) {
      if (layers_of(receiver, precoder) != promise.layers) continue;
      Shortfall own;
      add_tones(receiver, gram_, precoder, span[0], span[1], snr, own);
      if (best >= 0 && own.sums[kOrders - 1] >= least.sums[kOrders - 1]) continue;
      best = precoder;
      least = own;
    }
    least.effective_db(receiver.information, &promise.sinr_db[0]);
    return best;
  }

  const AdapterSetup& setup_;
  Index user_;
  Pointer<float> floats_;
  Pointer<Index> marks_;
  PredictorScratch work_;
  Gram gram_;
  Slice<float> chances_;
  Belief belief_;
};

inline Plan plan(const AdapterSize& job) { return {lesser(job.out.size, Index{1}), 0, 1}; }

FASTCHAN_INLINE void run(const AdapterSize& job, Index /*item*/, Scratch /*unused*/) {
  job.out[0] = job.setup.floats();
  job.out[1] = job.setup.marks();
}

inline Plan plan(const HearSrs& job) { return {job.state.users, Adapter::scratch_bytes(job.state.setup), 1000}; }

FASTCHAN_INLINE void run(const HearSrs& job, Index user, Scratch scratch) {
  const Adapter adapter(job.state, user, scratch);
  for (Index piece = 0; piece < job.heard.count; ++piece) adapter.hear(job.heard, piece);
}

inline Plan plan(const MakeGrant& job) { return {1, Adapter::scratch_bytes(job.state.setup), 1000}; }

FASTCHAN_INLINE void run(const MakeGrant& job, Index user, Scratch scratch) {
  const Index step = 2 * job.state.setup.num_mcs * kSchemeSize;
  Adapter(job.state, user, scratch)
      .grant(job.slot, job.spans + 0, job.parts, job.schemes + 0, step, job.power_db, job.final, [&](const Grant& own) {
        const Pointer<float> out = job.out + 4 * own.part;
        out[0] = static_cast<float>(own.choice.mcs);
        out[1] = static_cast<float>(own.precoder);
        out[2] = own.choice.bler;
        out[3] = own.choice.bits;
      });
}

inline Plan plan(const TakeOutcome& job) { return {1, Adapter::scratch_bytes(job.state.setup), 1000}; }

FASTCHAN_INLINE void run(const TakeOutcome& job, Index user, Scratch scratch) {
  Adapter(job.state, user, scratch).belief().take(job.slot, job.mcs, job.ack, job.sinr_db);
}

inline Plan plan(const PlayLinks& job) {
  return {job.state.users, Adapter::scratch_bytes(job.state.setup),
          job.grants * (1000 + 20 * job.state.setup.receiver.tones)};
}

FASTCHAN_INLINE void run(const PlayLinks& job, Index user, Scratch scratch) {
  const AdapterSetup& setup = job.state.setup;
  const Adapter adapter(job.state, user, scratch);
  const Index first = user * job.grants, options = job.parts * setup.receiver.precoders;
  const Pointer<Index> mcs = job.mcs + first, option = job.option + first;
  for (Index grant = 0; grant < job.grants; ++grant) mcs[grant] = option[grant] = 0;
  for (Index grant = 0, piece = 0, sent = 0; grant < job.grants; ++grant) {
    const Index slot = job.slots[grant], row = first + grant;
    for (; piece < job.heard.count && job.heard.when[2 * piece] + job.delay_slots <= slot; ++piece)
      adapter.hear(job.heard, piece);
    for (; sent < grant && job.slots[sent] + job.delay_slots <= slot; ++sent) {
      if (mcs[sent] < 0) continue;
      const Index taken = (first + sent) * options + option[sent];
      const int failures = job.failures[taken * setup.num_mcs + mcs[sent]];
      adapter.belief().take(job.slots[sent], static_cast<int>(mcs[sent]), failures == 0,
                            static_cast<float>(job.sinr_db[taken]));
      retransmit(mcs, job.grants, sent, failures, job.max_transmissions, job.delay_grants);
    }
    if (mcs[grant] == kRetransmission) continue;
    const Grant best = adapter.grant(slot, job.spans + 2 * row * job.parts, job.parts,
                                     job.schemes + job.size_of[row] * 2 * setup.num_mcs * kSchemeSize, 0,
                                     static_cast<float>(job.power_db[row]), true, [](const Grant&) {});
    mcs[grant] = job.missed[row] ? kMissed : best.choice.mcs;
    option[grant] = best.part * setup.receiver.precoders + best.precoder;
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
