"""QVHighlights' submission format: one line per query."""

from msgspec import Struct

from avfeat.datasets.predictions import Window


class SubmittedQuery(Struct, omit_defaults=True, gc=False):
    qid: int | str
    query: str
    vid: str
    pred_relevant_windows: list[Window] | None = None
    pred_saliency_scores: list[float] = []
