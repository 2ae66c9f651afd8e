"""From a query to its scorer."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from avfeat.api.videos import Videos
from avfeat.backbones.catalog import backbone_card
from avfeat.cards import BackboneCard
from avfeat.engines import text
from avfeat.errors import AvfeatError, UsageError
from avfeat.files import PathLike
from avfeat.search.combined import AllOf, AnyOf
from avfeat.search.query import Query
from avfeat.search.scorer import Scorer
from avfeat.search.seen import SeenScorer
from avfeat.store import Store

if TYPE_CHECKING:
    from avfeat.learning.run import Run


class Scorers:
    """Makes scorers for one set of videos."""

    def __init__(
        self, videos: Videos, run: "Run | None", features: list[str], weights: Mapping[str, PathLike], device: str
    ) -> None:
        self.videos, self.run, self.features, self.weights, self.device = videos, run, features, weights, device

    def for_query(self, query: Query) -> Scorer:
        return AnyOf({str(each): AllOf(self._parts(each)) for each in query.each_prompt()})

    def grounding(self, vector: np.ndarray) -> Scorer:
        """For the embedding of a text that is known to describe part of each video that it is put to."""
        card, _ = text_encoder(self.videos.store, self.features, self.weights)
        return SeenScorer(card.name, vector, vector[None][:0])

    def _parts(self, query: Query) -> list[Scorer]:
        parts: list[Scorer] = []
        if self.run and self.run.method.takes_query and query.prompts:
            from avfeat.datasets.query_features import encoder_for
            from avfeat.learning.scoring import check_specs, query_scorer

            check_specs(self.run, self.videos.specs(self.run.record.specs), "this command")
            (states,) = encoder_for(self.run.record.specs, self.weights).states(query.prompts)
            return [query_scorer(self.run, states)]
        if self.run:
            parts.append(self._run_scorer(self.run, query))
        if query.prompts:
            card, encoder = text_encoder(self.videos.store, self.features, self.weights)
            texts = encoder.embed([*query.prompts, *query.avoid])
            parts.append(SeenScorer(card.name, texts[0], texts[1:]))
        if query.said:
            from avfeat.search.words import WordsScorer

            parts.append(WordsScorer(query.said))
        if query.sound:
            from avfeat.search.sounds import sound_scorer

            specs = {} if self.videos.store is None else self.videos.store.specs
            parts.append(sound_scorer(query.sound, specs, self.weights))
        if not parts:
            raise UsageError("Pass either --run, or --prompt with some words.")
        return parts

    def _run_scorer(self, run: "Run", query: Query) -> Scorer:
        from avfeat.learning.scoring import RunScorer, check_specs

        store = self.videos.store
        check_specs(run, self.videos.specs(run.record.specs), "this command" if store is None else store.path)
        labels = store.dataset.videos if store is not None and store.dataset else {}
        return RunScorer(
            run,
            adapt=query.adapt,
            topic=query.topic,
            settings=query.settings,
            tags={video: row.topic for video, row in labels.items()},
        )


def text_encoder(
    store: Store | None, names: list[str], weights: Mapping[str, PathLike]
) -> tuple[BackboneCard, text.TextEncoder]:
    """The text side of the very model that made a store's features."""
    if store is None:
        feature = names[0] if names else "clip"
        card = backbone_card(feature)
        return card, text.text_encoder(feature, weights.get(card.name))
    readers = [name for name in names or store.specs if text.reads_text(name)]
    stored = backbone_card(readers[0]) if readers else None
    if not stored or stored.name not in store.specs:
        raise AvfeatError(f"Prompts need CLIP features, and {store.path} has {', '.join(store.specs)}. Extract clip.")
    return stored, text.text_encoder(readers[0], weights.get(stored.name), store.specs[stored.name])
