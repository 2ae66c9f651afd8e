"""The sounds track, with a stand-in for YAMNet; and PANN's last layer against panns-inference."""

import numpy as np
import pytest
import torch

import avfeat
from avfeat.backbones.catalog import backbone_card
from avfeat.backbones.sounds.classes import audioset_classes
from avfeat.backbones.sounds.panns import PannsClassifier
from avfeat.backbones.weights import find_checkpoint
from avfeat.engines.yamnet import SoundsBuilder
from avfeat.media.chunks import Samples
from avfeat.search.sounds import sound_scorer
from avfeat.store import Spec
from benchmarks.seeded import cnn14
from tests.helpers import video

RATE = 16000


class MiddleSample:
    """Hears a dog where the middle of its window is positive, and a cat where it is negative."""

    def infer(self, inputs):
        assert inputs[0].shape == (15600,)
        middle = inputs[0][7800]
        return [np.array([[max(middle, 0), max(-middle, 0)]])]


def track(samples):
    builder = SoundsBuilder(MiddleSample(), ["Dog", "Cat"])
    for start in range(0, len(samples), 123457):
        builder.feed(Samples(start / RATE, RATE, samples[start : start + 123457]))
    return builder.finish(len(samples) / RATE)


def test_events_lie_where_their_sounds_do():
    samples = np.zeros(round(700.3 * RATE), "f")
    samples[3 * RATE : 9 * RATE], samples[20 * RATE : round(20.5 * RATE)], samples[690 * RATE :] = 0.9, -0.9, -0.9
    found = [(event.label, event.start, event.end, event.score) for event in track(samples)]
    assert found == [("Dog", 3, 9, 0.9), ("Cat", 20, 20.5, 0.5), ("Cat", 690, 700.3, 0.9)]  # (0.9 + 0.9 / 9) / 2
    assert not track(np.zeros(0, "f")) and not track(np.ones(5, "f") * np.nan)


def test_a_wrong_file_is_named(tmp_path):
    (tmp_path / "w.tflite").write_bytes(b"<html>Not found</html>")
    with pytest.raises(avfeat.AvfeatError, match=r"w\.tflite is not a checkpoint for sounds"):
        avfeat.weights(weights={"sounds": tmp_path / "w.tflite"})


def test_classes_are_in_audiosets_order():
    known = {0: "Speech", 67: "Applause", 137: "Music", 339: "Helicopter", 500: "Silence", 526: "Field recording"}
    assert {index: audioset_classes()[index] for index in known} == known and len(audioset_classes()) == 527


@torch.no_grad()
def test_stored_panns_rows_give_the_networks_own_classes(tmp_path):
    torch.manual_seed(0)
    network = cnn14().eval()
    network.fc_audioset.bias.normal_()
    state = {name: tensor for name, tensor in network.state_dict().items() if name.startswith("fc_audioset")}
    torch.save({"model": state}, path := tmp_path / "w.pth")
    output, card = network(torch.randn(1, 32000) * 0.1), backbone_card("panns")
    stored, checkpoint = video("a", {"panns": output["embedding"].numpy()}), find_checkpoint(card, path)
    for _ in ("from the checkpoint", "from the cache"):
        events = PannsClassifier(card, checkpoint).sounds(stored, audioset_classes())
        found = {event.label: event.score for event in events}
        np.testing.assert_allclose(
            [found[name] for name in audioset_classes()], output["clipwise_output"][0], atol=1e-4
        )
    specs = {"panns": Spec("panns", "sound", 2048, checkpoint.sha256, {}, "2 s", "av")}
    scorer = sound_scorer("helicopter", specs, {"panns": path})
    assert scorer.tracks == ("panns",) and len(scorer.score(stored).moments) == 1
    assert not scorer.score(video("mute", stored.features, has_audio=False)).moments
    assert sound_scorer("helicopter", specs | {"sounds": specs["panns"]}, {}).tracks == ("sounds",)
