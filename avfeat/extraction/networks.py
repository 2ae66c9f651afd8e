"""A recipe's networks and track extractors, loaded when first needed and then kept."""

from collections.abc import Collection, Mapping

import numpy as np

from avfeat.backbones.weights import Checkpoint
from avfeat.engines.choice import Engine, load_engines
from avfeat.engines.hardware import Hardware
from avfeat.extraction.batching import Batch
from avfeat.extraction.pooling import average_runs
from avfeat.extraction.recipe import Recipe
from avfeat.extraction.tracks import TrackExtractor, check_width


class Networks:
    def __init__(self, recipe: Recipe, checkpoints: Mapping[str, Checkpoint], hardware: Hardware) -> None:
        self.recipe, self.checkpoints, self.hardware = recipe, checkpoints, hardware
        self.engines: dict[str, Engine] = {}  # for features on the clip clock
        self.extractors: dict[str, TrackExtractor] = {}  # for the other tracks

    def load(self, features: Collection[str], regular_clips: bool) -> None:
        cards = [self.recipe.cards[name] for name in sorted(features) if name not in self.engines | self.extractors]
        networks = {card.name: (card, self.checkpoints[card.name]) for card in cards if card.output == "clips"}
        if networks:
            clip_seconds = self.recipe.clip_seconds if regular_clips else None
            self.engines |= load_engines(networks, self.hardware, clip_seconds)
        for card in cards:
            if card.output != "clips":
                self.extractors[card.name] = card.module().load(card, self.checkpoints[card.name].path, self.hardware)

    def batch_size(self, feature: str) -> int:
        return self.engines[feature].batch

    def run(self, batch: Batch) -> list[np.ndarray]:
        """Each input's units."""
        outputs = self.engines[batch.feature].run([item.input.data for item in batch.items])
        check_width(self.recipe.cards[batch.feature], outputs.shape[-1])
        return [average_runs(output, item.input.cuts) for item, output in zip(batch.items, outputs, strict=True)]

    def precision(self) -> dict[str, str]:
        """The arithmetic that each loaded feature is computed in."""
        loaded: dict[str, object] = {**self.engines, **self.extractors}
        return {name: getattr(each, "precision", "fp32") for name, each in loaded.items()}

    def core_seconds(self, features: Collection[str]) -> float:
        """Roughly the processor time that these features take per second of video."""
        return sum(self.hardware.load(self.recipe.cards[name], self.recipe.clip_seconds) for name in features)
