// The jobs of link adaptation.
#pragma once

#include "core/job.hpp"

namespace fastchan {

constexpr int kOrders = 4;  // constellations

// `shortfall` [rows, 4] falls strictly: the bits that each constellation loses at first_db, first_db + step_db, and so
// on.
struct Information {
  View<const double> shortfall;
  Index rows;
  double first_db, step_db;

  FASTCHAN_FIELDS(Information, shortfall, rows, first_db, step_db)
  void check(Needs& needs) const {
    needs.that(rows >= 2, "rows >= 2");
    needs.length(shortfall, rows * kOrders);
  }
};

// out [row, 4 constellations], in dB, from the linear `sinr` [row, element].
struct EffectiveSnr {
  View<const float> sinr;
  Index count, elements;
  Information information;
  View<double> out;

  FASTCHAN_FIELDS(EffectiveSnr, sinr, count, elements, information, out)
  void check(Needs& needs) const {
    needs.length(sinr, count * elements);
    needs.length(out, count * kOrders);
  }
};

// From complex `y` [piece, link, symbol, tone]: the `energy` [piece] within a window of delays, and the mean of its
// symbols there, as complex `h` [piece, link, kept tone]. The last axis of each table is padded.
struct KeepDelayWindow {
  View<const float> y;
  Index count, links, symbols, tones, dimensions, kept;
  View<const float> turns, kept_turns;    // [2, tone]: the response of the window's middle
  View<const float> analysis, synthesis;  // [tone, dimension] and [dimension, kept tone]
  View<double> energy;
  View<float> h;

  FASTCHAN_FIELDS(KeepDelayWindow, y, count, links, symbols, tones, dimensions, kept, turns, kept_turns, analysis,
                  synthesis, energy, h)
  void check(Needs& needs) const {
    needs.that(links >= 1 && symbols >= 1, "there are links and symbols");
    needs.length(y, 2 * count * links * symbols * tones);
    needs.length(turns, 2 * round_up(tones, kPadding));
    needs.length(kept_turns, 2 * round_up(kept, kPadding));
    needs.length(analysis, tones * round_up(dimensions, kPadding));
    needs.length(synthesis, dimensions * round_up(kept, kPadding));
    needs.length(energy, count);
    needs.length(h, 2 * count * links * kept);
  }
};

// An MMSE receiver, the tones that stand for its band, and the precoders that the user may take.
struct Receiver {
  Index rx, ports, tones, precoders;
  // [precoder, layer, 4]: a layer's gain is this times |h0|², |h1|² and the two parts of conj(h0) h1. Zeros: no layer.
  View<const float> codebook;
  float estimation_error;  // of the channel of one layer, over the noise
  Information information;

  FASTCHAN_FIELDS(Receiver, rx, ports, tones, precoders, codebook, estimation_error, information)
  void check(Needs& needs) const {
    needs.that(ports == 1 || ports == 2, "there are one or two ports");
    needs.length(codebook, 8 * precoders);
  }
};

// out [grant, part, precoder, 4 constellations]: the effective SINR in dB. Grant i meets complex `h` [rx, port, time,
// tone] at `moments` times from times[i], and `unknown` [time] more power on each port.
struct LinkQuality {
  Receiver receiver;
  View<const float> h, unknown;
  Index num_times, moments, count, parts;
  View<const Index> times;
  View<const float> snr;           // [grant]: what a gain of 1 gives
  View<const std::int32_t> spans;  // [grant, part, 2]: the first tone, and how many
  View<double> out;

  FASTCHAN_FIELDS(LinkQuality, receiver, h, unknown, num_times, moments, count, parts, times, snr, spans, out)
  void check(Needs& needs) const {
    needs.length(h, 2 * receiver.rx * receiver.ports * num_times * receiver.tones);
    needs.length(unknown, num_times);
    needs.length(times, count);
    needs.length(snr, count);
    needs.length(spans, 2 * count * parts);
    needs.length(out, count * parts * receiver.precoders * kOrders);
  }
};

// What becomes of blocks. Grants are counted along the slots that carry data.
constexpr Index kRetransmission = -1, kMissed = -2;  // in place of a grant's MCS

// Outer-loop link adaptation, once for each setting. For each grant it takes the last MCS whose margin plus the offset
// is not negative. The offset moves with the ACK from `delay` grants before; above `most_used_db` it is only a credit.
// A block that fails is sent again every `delay` grants.
struct OuterLoop {
  View<const double> margins_db;      // [grant, mcs]
  View<const std::uint8_t> failures;  // [grant, mcs]: how many transmissions of a block first sent there would fail
  View<const bool> missed;            // [grant]
  Index num_grants;
  int num_mcs;
  View<const double> settings;  // [setting, 3]: the step down in dB, the BLER target, and the first offset in dB
  Index num_settings, delay;
  int max_transmissions;
  double most_offset_db, most_used_db;
  View<std::int8_t> out;        // [setting, grant]
  View<double> last_offset_db;  // [setting]

  FASTCHAN_FIELDS(OuterLoop, margins_db, failures, missed, num_grants, num_mcs, settings, num_settings, delay,
                  max_transmissions, most_offset_db, most_used_db, out, last_offset_db)
  void check(Needs& needs) const {
    needs.that(num_mcs >= 1 && delay >= 1, "num_mcs >= 1 and delay >= 1");
    needs.length(margins_db, num_grants * num_mcs);
    needs.length(failures, num_grants * num_mcs);
    needs.length(missed, num_grants);
    needs.length(settings, 3 * num_settings);
    needs.length(out, num_settings * num_grants);
    needs.length(last_offset_db, num_settings);
  }
};

}  // namespace fastchan
