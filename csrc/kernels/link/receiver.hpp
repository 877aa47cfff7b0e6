// The SINR of each layer after an MMSE receiver whose channel is estimated, for a precoder and a part of the band.
#pragma once

#include "kernels/link/effective_snr.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// Over tones, summed over antennas: |h0|², |h1|² and conj(h0) h1 of the ports, and how much of each power is a guess.
struct Gram {
  Slice<float> data;
  Index width;

  static FASTCHAN_INLINE Index floats(const Receiver& receiver) {
    return 5 * (round_up(receiver.tones, kPadding) + kPadding);
  }
  static FASTCHAN_INLINE Gram take(Scratch& scratch, const Receiver& receiver) {
    return {scratch.take<float>(floats(receiver)), floats(receiver) / 5};
  }
  FASTCHAN_INLINE Slice<float> row(Index which) const { return data + which * width; }
  FASTCHAN_INLINE void clear() const { fill(data, 5 * width, 0); }
  FASTCHAN_INLINE void add(Index tone, Complex first, Complex second, Index ports) const {
    add_at(row(0), tone, power_of(first));
    if (ports == 1) return;
    const Complex cross = conjugate(first) * second;
    add_at(row(1), tone, power_of(second));
    add_at(row(2), tone, cross.re);
    add_at(row(3), tone, cross.im);
  }
};

FASTCHAN_INLINE int layers_of(const Receiver& receiver, Index precoder) {
  return receiver.codebook[8 * precoder + 4] + receiver.codebook[8 * precoder + 5] > 0 ? 2 : 1;
}

// Adds `count` tones from `first` on, where a gain of 1 gives that `snr`.
FASTCHAN_INLINE void add_tones(const Receiver& receiver, const Gram& gram, Index precoder, Index first, Index count,
                               float snr, Shortfall& shortfall) {
  const Pointer<const float> weights = receiver.codebook + 8 * precoder;
  const int layers = layers_of(receiver, precoder);
  const auto rx = static_cast<float>(receiver.rx);
  for (Index i = first; i < first + count; i += kLanes) {
    const Floats guessed = lanes_at(gram.row(4), i) * snr;
    const Floats a = lanes_at(gram.row(0), i) * snr + guessed, b = lanes_at(gram.row(1), i) * snr + guessed;
    const Complex cross = Complex{lanes_at(gram.row(2), i), lanes_at(gram.row(3), i)} * splat(snr);
    Floats gains[2] = {};
    for (int layer = 0; layer < layers; ++layer) {
      const Pointer<const float> own = weights + 4 * layer;
      gains[layer] = greater(own[0] * a + own[1] * b + own[2] * cross.re + own[3] * cross.im, splat(1e-6F));
    }
    const Floats doubt = greater(guessed, Floats{});
    // Both precoders are orthogonal, with half the power each. What is guessed of the two ports overlaps too.
    const Floats overlap = power_of(cross) + doubt * (a + b - doubt) / rx;
    const Floats shared = greater(gains[0] * gains[1] - greater(a * b - overlap, Floats{}) / 4.0F, Floats{});
    for (int layer = 0; layer < layers; ++layer) {
      Floats gain = layers == 1 ? gains[0] : greater(gains[layer] - shared / (1.0F + gains[1 - layer]), splat(1e-6F));
      // Power that is only expected fades about its mean, which carries less.
      const Floats share = lesser(doubt * (weights[4 * layer] + weights[4 * layer + 1]) / gains[layer], splat(1));
      gain = gain / (1.0F + 0.7F * share * (2.0F - share) / rx);
      const float error = receiver.estimation_error;
      shortfall.add(receiver.information, gain * gain / (gain * (1 + static_cast<float>(layers) * error) + rx * error),
                    first + count - i);
    }
  }
}

inline Plan plan(const LinkQuality& job) {
  const Receiver& receiver = job.receiver;
  return {job.count, 4 * (job.moments * Gram::floats(receiver) + Gram::floats(receiver)),
          job.parts * receiver.precoders * 100 + job.moments * receiver.tones * (receiver.rx + 3 * receiver.precoders)};
}

FASTCHAN_INLINE void run(const LinkQuality& job, Index grant, Scratch scratch) {
  const Receiver& receiver = job.receiver;
  const Index floats = Gram::floats(receiver), width = floats / 5;
  const Slice<float> grams = scratch.take<float>(job.moments * floats);
  const Rows h = take_rows(scratch, 2, width);
  for (Index moment = 0; moment < job.moments; ++moment) {
    const Gram gram{grams + moment * floats, width};
    const Index time = job.times[grant] + moment;
    gram.clear();
    fill(gram.row(4), width, job.unknown[time]);
    for (Index rx = 0; rx < receiver.rx; ++rx) {
      for (Index port = 0; port < receiver.ports; ++port)
        h.read(port, job.h + 2 * ((rx * receiver.ports + port) * job.num_times + time) * receiver.tones,
               receiver.tones);
      for (Index i = 0; i < receiver.tones; i += kLanes)
        gram.add(i, h.lanes(0, i), h.lanes(receiver.ports - 1, i), receiver.ports);
    }
  }
  for (Index part = grant * job.parts; part < (grant + 1) * job.parts; ++part) {
    for (Index precoder = 0; precoder < receiver.precoders; ++precoder) {
      Shortfall shortfall;
      for (Index moment = 0; moment < job.moments; ++moment)
        add_tones(receiver, {grams + moment * floats, width}, precoder, job.spans[2 * part], job.spans[2 * part + 1],
                  job.snr[grant], shortfall);
      shortfall.effective_db(receiver.information, job.out + (part * receiver.precoders + precoder) * kOrders);
    }
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
