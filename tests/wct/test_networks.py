import numpy as np
import pytest
import torch

from fastchan import phy, wct
from fastchan.wct import training

TYPES, IMPAIRED = wct.DEFAULT_TYPES, phy.Impairments()


def labelled(count, split, impairments=None):
    dataset = phy.Dataset(TYPES, num_slots=count, snr_db=[10, 20, 30], impairments=impairments, split=split, seed=0)
    return dataset.slots(), np.array(dataset.names)[dataset.labels()[0]]


@pytest.fixture(scope="module")
def compact():
    return wct.MultiTask(compact=True).fit(
        wct.Stream(TYPES, seed=0, impairments=IMPAIRED), epochs=2, epoch_slots=40_000
    )


def test_the_defaults_are_the_papers():
    network = wct.MultiTask()
    assert network.num_parameters == 769 * 3500 + 3501 * 2000 + 2001 * 500 + 501 * 8
    assert network.heads == {
        "profile": ["AWGN", "EPA", "EVA"],
        "correlation": ["none", "low", "high"],
        "doppler": ["0 Hz", "5 Hz"],
    }


@pytest.mark.parametrize("kind", [wct.SingleTask, wct.MultiTask])
def test_learning_from_arrays(kind):
    network = kind(hidden=[128, 64]).fit(*labelled(600, "train"), epochs=8, batch_size=128, learning_rate=3e-3)
    y, names = labelled(100, "test")
    assert np.mean(network.predict(y) == names) > 0.85
    np.testing.assert_allclose(network.predict_proba(y).sum(axis=1), 1)


def test_the_compact_network_ignores_gain_phase_and_timing(compact):
    y, names = labelled(200, "test", IMPAIRED)
    assert compact.num_parameters < 100_000
    assert np.mean(compact.predict(y) == names) > 0.88
    assert np.mean(compact.predict_heads(y)["profile"] == [name[:3].replace("AWG", "AWGN") for name in names]) > 0.98
    change = 37 * np.exp(1j * np.array([0.3, 2.2]))[:, None, None, None] * np.exp(0.04j * np.arange(96))
    np.testing.assert_allclose(compact.predict_proba(y * change), compact.predict_proba(y), atol=0.02)


def test_saving_and_damage(compact, tmp_path):
    y, path = labelled(3, "test")[0], tmp_path / "net.safetensors"
    compact.save(path)
    np.testing.assert_array_equal(wct.MultiTask.load(path).predict_proba(y), compact.predict_proba(y))
    with pytest.raises(ValueError, match="holds a MultiTask"):
        wct.SingleTask.load(path)
    whole = path.read_bytes()
    for damaged in whole[:-9], whole[:-900] + b"\x7f" * 4 + whole[-896:], b"":
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            wct.load(path)


def test_a_checkpoint_resumes_exactly(tmp_path, monkeypatch):
    def fit(epochs=3, **options):
        stream = wct.Stream(TYPES, seed=1)
        return wct.SingleTask(hidden=[16]).fit(stream, epochs=epochs, epoch_slots=1000, batch_size=250, **options)

    def save_then_stop(*arguments, save=training.save_tensors):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(training, "save_tensors", save_then_stop)
        for _ in range(3):  # each attempt gets one epoch further
            with pytest.raises(KeyboardInterrupt):
                fit(checkpoint=tmp_path / "run")
        resumed = fit(checkpoint=tmp_path / "run")
    assert resumed.history_ == fit().history_
    with pytest.raises(ValueError, match="other data, labels or settings"):
        fit(4, checkpoint=tmp_path / "run")


def test_training_stops_early_on_labels_that_cannot_be_learned():
    y, names = labelled(20, "train")
    network = wct.SingleTask(hidden=[64]).fit(
        y, np.random.default_rng(0).permutation(names), epochs=99, patience=2, batch_size=32
    )
    assert len(network.history_) < 30


def test_a_stream_is_fresh_and_shared_out_among_workers():
    stream = wct.Stream(TYPES, seed=0, batch_size=10)
    loader = iter(torch.utils.data.DataLoader(stream, batch_size=None, num_workers=2))
    batches = [next(loader)[0] for _ in range(3)]
    assert all(torch.equal(y, stream.batch(index)[0]) for index, y in enumerate(batches))
    assert len({y[0, 0, 0, 0, 0].item() for y in [*batches, stream.batch(0, split="validation")[0]]}) == 4


def test_bad_input(compact):
    y, names = labelled(4, "train")
    broken = y.copy()
    broken[9] = np.inf
    for call, message in [
        (lambda: compact.predict(broken), "slot 9"),
        (lambda: compact.predict(y[:, :1]), "layout needs"),
        (lambda: wct.SingleTask(hidden=[4]).predict(y), "not trained"),
        (lambda: compact.fit(y, names[1:]), "for each of the 60 slots"),
        (lambda: compact.fit(y, ["ETU70-low"] * 60), "labels hold 'ETU70-low'"),
        (lambda: compact.fit(y[:50], names[:50]), "EVA5-high has 2 slots"),
        (lambda: compact.fit(wct.Stream(TYPES[:2], seed=0)), "this recogniser's types"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
