"""AudioSet classes from stored `panns` rows: the network's last layer is all that is left to run."""

import io
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from avfeat.backbones.sounds.classes import audioset_classes, class_numbers, sound_events
from avfeat.backbones.weights import Checkpoint
from avfeat.cards import BackboneCard
from avfeat.errors import AvfeatError
from avfeat.files import cache_dir, write_bytes
from avfeat.store import Events, Video


class PannsClassifier:
    def __init__(self, card: BackboneCard, checkpoint: Checkpoint) -> None:
        self.feature = card.name
        self.layer = _last_layer(card, checkpoint)

    def sounds(self, video: Video, classes: Sequence[str]) -> Events:
        """What the `sounds` track would hold for these classes, to the nearest clip."""
        if not video.has_audio:
            return Events()
        layer = self.layer[[class_numbers()[name] for name in classes]]
        logits = video.features[self.feature] @ layer[:, :-1].T + layer[:, -1]
        return Events(sound_events(video.times, 0.5 + 0.5 * np.tanh(logits / 2), classes))  # a sigmoid


def _last_layer(card: BackboneCard, checkpoint: Checkpoint) -> np.ndarray:
    """(classes, width + 1): the weights, then the bias. It is kept apart, since reading the checkpoint needs torch."""
    path = cache_dir() / "graphs" / f"panns-classes-{checkpoint.sha256[:16]}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    from avfeat.backbones.loading import read_state, wrong_checkpoint

    state = read_state(card, checkpoint.path, "model")
    if getattr(state.get("fc_audioset.weight"), "shape", None) != (len(audioset_classes()), card.width):
        raise wrong_checkpoint(card, checkpoint.path, "it lacks AudioSet's classifier, fc_audioset")
    layer = np.column_stack([state["fc_audioset.weight"].float(), state["fc_audioset.bias"].float()])
    np.save(saved := io.BytesIO(), layer)
    with suppress(AvfeatError):
        write_bytes(path, saved.getvalue())
    return layer
