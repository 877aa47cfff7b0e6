// The jobs of the link adapter: one for each call of link.Adapter, and one that plays whole links with the same code.
#pragma once

#include "jobs/link.hpp"

namespace fastchan {

constexpr Index kModes = 16;                   // of delay, for each block of tones
constexpr Index kStages = 48;                  // of a mode's predictor; 16 lose a tenth of the gain over an outer loop
constexpr Index kMostAhead = 12;               // SRS periods
constexpr Index kPast = 5, kTaps = kPast + 3;  // of the interpolation: SRS up to the data's slot, and all
constexpr Index kPath = kPast + kMostAhead, kFractions = 16;
constexpr Index kLikenessLags = 2;  // one alone has no likeness at some Dopplers
constexpr Index kOffsets = 64, kDwells = 4;
constexpr Index kRecent = 6, kFeatures = 2 * kRecent + 6;
constexpr Index kRecordSize = kFeatures + kDwells + 7;
constexpr Index kSchemeSize = 4;

// What is the same for all users of a link. The band is sounded in `hops` equal pieces, each cut into blocks of tones.
struct AdapterSetup {
  Receiver receiver;
  Index symbols, hop_tones, hops, hop_rbs, blocks, block_tones, block_judged;  // the last two are the most, padded
  View<const std::int32_t> edges;  // [block + 1, 2]: in a hop's sounded tones, and in those of them that are judged
  View<const std::int32_t> rbs;    // [judged tone of a hop]
  View<const float> frequencies;   // [tone of a hop, padded], over the width of a hop
  View<const float> analysis;      // [block, tone, 2, mode]
  View<const float> synthesis;     // [block, mode, 2, tone]
  View<const float> judging;       // [block, mode, 2, judged tone]
  Index dopplers;
  View<const float> correlations;   // [doppler, lag]
  View<const float> interpolators;  // [doppler, step + 1, tap + 1]
  Index period, records;            // the slots from one SRS on a tone to the next; and the grants that are remembered
  float data_lead, slot_ms;         // the first is from the SRS of a slot to the middle of its data, in slots
  float bler_target, price_step, sinr_error_db;
  bool harq;
  int num_mcs;

  FASTCHAN_FIELDS(AdapterSetup, receiver, symbols, hop_tones, hops, hop_rbs, blocks, block_tones, block_judged, edges,
                  rbs, frequencies, analysis, synthesis, judging, dopplers, correlations, interpolators, period,
                  records, data_lead, slot_ms, bler_target, price_step, sinr_error_db, harq, num_mcs)
  FASTCHAN_INLINE Index links() const { return receiver.rx * receiver.ports; }
  FASTCHAN_INLINE Index hop_width() const { return round_up(hop_tones, kPadding) + kPadding; }
  // Of the state of one user: numbers for the channel and for the data's SINR, and whole ones.
  FASTCHAN_INLINE Index hop_floats() const {
    return 2 * kModes * (3 * kStages + kMostAhead + kPast + 2 + blocks * links() * (kStages + kPath)) +
           2 * kLikenessLags * links() * hop_width() + round_up(receiver.tones / hops, kPadding) + 2 * kPadding;
  }
  FASTCHAN_INLINE Index belief_floats() const {
    return 2 * kDwells * kOffsets + kFeatures * (kFeatures + 2) + 2 * kRecent + 2 * kPadding + records * kRecordSize;
  }
  FASTCHAN_INLINE Index floats() const { return hops * hop_floats() + round_up(belief_floats(), kPadding); }
  FASTCHAN_INLINE Index marks() const { return 4 * hops + 1 + records; }
  void check(Needs& needs) const {
    needs.that(hops >= 1 && records >= 1 && period >= 1 && dopplers >= 1 && num_mcs >= 1,
               "there are hops, records, a period, a Doppler and an MCS");
    needs.that(block_tones % kPadding == 0 && block_judged % kPadding == 0, "blocks are padded");
    needs.length(edges, 2 * (blocks + 1));
    needs.length(rbs, receiver.tones / hops);
    needs.length(frequencies, hop_width());
    needs.length(analysis, 2 * blocks * block_tones * kModes);
    needs.length(synthesis, 2 * blocks * block_tones * kModes);
    needs.length(correlations, dopplers * kPast);
    needs.length(interpolators, dopplers * (kFractions + 1) * (kTaps + 1));
    needs.length(judging, 2 * blocks * block_judged * kModes);
  }
};

// out [2]: how many floats and whole numbers the state of a user takes. It starts as zeros.
struct AdapterSize {
  AdapterSetup setup;
  View<Index> out;

  FASTCHAN_FIELDS(AdapterSize, setup, out)
  void check(Needs& needs) const { needs.length(out, 2); }
};

struct AdapterState {
  AdapterSetup setup;
  Index users;
  View<float> floats;
  View<Index> marks;

  FASTCHAN_FIELDS(AdapterState, setup, users, floats, marks)
  void check(Needs& needs) const {
    needs.length(floats, users * setup.floats());
    needs.length(marks, users * setup.marks());
  }
};

// Cleaned pieces of SRS, `count` for each user.
struct Soundings {
  Index count;
  View<const float> y;         // complex [user, piece, rx, port, symbol, tone]
  View<const double> noise;    // [user, piece]: of one sample; 0 if it is missing
  View<const float> rb_noise;  // [user, piece, rb]: with interference, over that
  View<const Index> when;      // [piece, 2]: the slot and the hop

  FASTCHAN_FIELDS(Soundings, count, y, noise, rb_noise, when)
  void hold(Needs& needs, const AdapterState& state) const {
    const AdapterSetup& setup = state.setup;
    needs.length(y, 2 * state.users * count * setup.links() * setup.symbols * setup.hop_tones);
    needs.length(noise, state.users * count);
    needs.length(rb_noise, state.users * count * setup.hop_rbs);
    needs.length(when, 2 * count);
  }
};

struct HearSrs {
  AdapterState state;
  Soundings heard;

  static constexpr bool kNeedsAllRegisters = true;
  FASTCHAN_FIELDS(HearSrs, state, heard)
  void check(Needs& needs) const { heard.hold(needs, state); }
};

// out [part, 4]: each part's MCS, precoder, expected BLER and expected bits. If it is `final`, the best is remembered.
// A scheme is a transport block's bits, the middle and width in dB of its waterfall, and its constellation.
struct MakeGrant {
  AdapterState state;
  Index slot, parts;
  View<const std::int32_t> spans;  // [part, 2]: the first judged tone, and how many
  View<const float> schemes;       // [part, layers - 1, mcs, kSchemeSize]
  float power_db;
  bool final;
  View<float> out;

  static constexpr bool kNeedsAllRegisters = true;
  FASTCHAN_FIELDS(MakeGrant, state, slot, parts, spans, schemes, power_db, final, out)
  void check(Needs& needs) const {
    needs.that(state.users == 1 && parts >= 1, "there is one user, and a part");
    needs.length(spans, 2 * parts);
    needs.length(schemes, parts * 2 * state.setup.num_mcs * kSchemeSize);
    needs.length(out, 4 * parts);
  }
};

struct TakeOutcome {
  AdapterState state;
  Index slot;
  int mcs;
  bool ack;
  float sinr_db;  // NaN if it was not measured

  static constexpr bool kNeedsAllRegisters = true;
  FASTCHAN_FIELDS(TakeOutcome, state, slot, mcs, ack, sinr_db)
  void check(Needs& needs) const { needs.that(state.users == 1, "there is one user"); }
};

// Each user is a link of its own. An option is a part of the band and a precoder: part * precoders + precoder.
struct PlayLinks {
  AdapterState state;
  Soundings heard;
  Index grants, parts, sizes, delay_slots, delay_grants;
  int max_transmissions;
  View<const Index> slots;            // [grant]
  View<const std::int32_t> spans;     // [user, grant, part, 2]
  View<const Index> size_of;          // [user, grant]: a place in `schemes`
  View<const float> schemes;          // [size, layers - 1, mcs, kSchemeSize]
  View<const double> power_db;        // [user, grant]
  View<const bool> missed;            // [user, grant]
  View<const std::uint8_t> failures;  // [user, grant, option, mcs]
  View<const double> sinr_db;         // [user, grant, option]: as measured, or NaN
  View<Index> mcs, option;            // [user, grant]

  static constexpr bool kNeedsAllRegisters = true;
  FASTCHAN_FIELDS(PlayLinks, state, heard, grants, parts, sizes, delay_slots, delay_grants, max_transmissions, slots,
                  spans, size_of, schemes, power_db, missed, failures, sinr_db, mcs, option)
  void check(Needs& needs) const {
    const Index all = state.users * grants, options = parts * state.setup.receiver.precoders;
    needs.that(parts >= 1 && delay_grants >= 1, "there is a part, and a delay");
    heard.hold(needs, state);
    needs.length(slots, grants);
    needs.length(spans, 2 * all * parts);
    needs.length(size_of, all);
    needs.length(schemes, sizes * 2 * state.setup.num_mcs * kSchemeSize);
    needs.length(power_db, all);
    needs.length(missed, all);
    needs.length(failures, all * options * state.setup.num_mcs);
    needs.length(sinr_db, all * options);
    needs.length(mcs, all);
    needs.length(option, all);
  }
};

}  // namespace fastchan
