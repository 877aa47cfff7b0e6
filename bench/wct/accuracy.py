"""Recognition accuracy with 95% intervals, on 500 test slots for each default type and SNR from 0 to 30 dB.

python bench/wct/accuracy.py likelihood [--picture docs/images/recognition.png]
python bench/wct/accuracy.py networks
"""

import argparse
import time

import numpy as np

from fastchan import phy, wct

TYPES, SRS, IMPAIRED = wct.DEFAULT_TYPES, phy.SRS(), phy.Impairments()


def rate(hits: np.ndarray) -> str:
    return f"{100 * hits.mean():.2f}% ± {196 * hits.std() / hits.size**0.5:.2f}"


def test_set(impairments: phy.Impairments | None) -> tuple[np.ndarray, ...]:
    dataset = phy.Dataset(TYPES, SRS, impairments=impairments, split="test", seed=2027)
    return dataset.slots(), *dataset.labels()


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    return np.abs(np.bincount((confidence * 15).astype(int).clip(max=14), confidence - right)).sum() / len(labels)


def likelihood(picture: str | None) -> None:
    rng = np.random.default_rng(0)
    for name, impairments in ("Ideal", None), ("Impaired", IMPAIRED):
        recognizer, (y, labels, snr_db) = wct.Likelihood(impairments=impairments), test_set(impairments)
        answers, names = recognizer.predict(y), np.array(recognizer.names)
        print(f"{name}: one slot {rate(answers == names[labels])}, unknown {np.mean(answers == 'unknown'):.3%}")
        print(f"  calibration error {calibration_error(recognizer.predict_proba(y), labels):.2%}")
        fours = [recognizer.accumulate(y[i : i + 4], continuous=False).names[-1] for i in range(0, len(y), 4)]
        print(f"  four independent slots {rate(np.array(fours) == names[labels[::4]])}")
        steady = impairments and phy.Impairments(gain_db=0)
        wanted, other = (
            phy.sound(c, SRS, 4000, snr, seed, impairments=steady)
            for c, snr, seed in (("EVA5", 15, 1), ("EPA5", None, 2))
        )
        strangers = {
            "noise": phy.sound("AWGN", SRS, 4000, 0, 3) - 1,
            "ETU70": phy.sound("ETU70", SRS, 4000, 15, 4, impairments=impairments),
            "another cell's SRS": wanted + other * phy.SRS(sequence_id=7).pilots(0) * SRS.pilots(0).conj(),
            "data": wanted + other * 1j ** rng.integers(4, size=(4000, 1, 1, 2, 96)),
        }
        print(
            "  unknown:", {kind: f"{np.mean(recognizer.predict(s) == 'unknown'):.1%}" for kind, s in strangers.items()}
        )
    if picture:
        wct.plot_accuracy(picture, recognizer.names, names[labels], answers, snr_db)

    dopplers = wct.Likelihood(["EVA5", "EVA70", "EVA300"])
    runs = [
        (c, phy.sound(c, SRS, 100, 10, seed, continuous=True, impairments=IMPAIRED))
        for c in dopplers.types
        for seed in range(300)
    ]
    print(
        "Doppler from 100 slots at 10 dB:",
        rate(np.array([dopplers.accumulate(y).names[-1] == c.name for c, y in runs])),
    )
    estimate_errors(recognizer)


def estimate_errors(recognizer: wct.Likelihood) -> None:
    """Median absolute errors. One slot is held to its own SNR, and everything else to the channel's parameters."""
    print(
        "| Channel | Slots | SNR | SNR error, dB | Delay spread, ns | Correlation | Timing, ns | Doppler, Hz |\n"
        + "|---" * 8
        + "|"
    )
    for name, slots, snr_db in [
        (c, n, s) for c in ("EPA5-high", "EVA70-high") for n, s in ((1, 10), (1, 25), (1000, 10))
    ]:
        channel, errors = phy.Channel.parse(name), []
        for seed in range(1000 if slots == 1 else 100):
            y = phy.sound(channel, SRS, slots, snr_db, seed, continuous=True, impairments=IMPAIRED)
            power = np.mean(abs(phy.sound(channel, SRS, 1, None, seed, continuous=True)) ** 2) if slots == 1 else 1
            truth = (
                snr_db + 10 * np.log10(power),
                channel.taps.rms_delay_spread_ns,
                0.9,
                IMPAIRED.draw(1, seed=seed).timing_ns[0],
            )
            errors.append(
                np.array(recognizer.estimate(y, continuous=slots > 1)[:5])[:, -1] - [*truth, channel.doppler_hz]
            )
        medians = np.median(np.nan_to_num(np.abs(errors), nan=np.inf), axis=0)
        print(
            f"| {name} | {slots} | {snr_db} dB | {' | '.join(f'{m:.2g}' if np.isfinite(m) else '' for m in medians)} |"
        )


def networks() -> None:
    training = phy.Dataset(TYPES, SRS, seed=1)
    arrays, stream = (training.slots(), training.labels()[0]), (wct.Stream(TYPES, SRS, impairments=IMPAIRED, seed=1),)
    for kind, compact in (wct.SingleTask, True), (wct.MultiTask, True), (wct.SingleTask, False), (wct.MultiTask, False):
        start = time.perf_counter()
        network = kind(TYPES, SRS, compact=compact).fit(*(stream if compact else arrays))
        seconds, (y, labels, _) = time.perf_counter() - start, test_set(IMPAIRED if compact else None)
        print(f"{kind.__name__}, compact={compact}: {network.num_parameters:,} parameters, {seconds:.0f} s", end=", ")
        print(
            rate(network.predict(y) == np.array(network.names)[labels]),
            [round(h["accuracy"], 3) for h in network.history_],
            flush=True,
        )
        if kind is wct.MultiTask:
            truth = network._head_labels()
            print(
                {
                    head: rate(answers == np.array(truth[head])[labels])
                    for head, answers in network.predict_heads(y).items()
                }
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["likelihood", "networks"])
    parser.add_argument("--picture")
    options = parser.parse_args()
    likelihood(options.picture) if options.table == "likelihood" else networks()
