"""QVHighlights' submission format, which has one line per query, and the zip that its test server takes."""

import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from avfeat.datasets.predictions import Window
from avfeat.files import replacing

SERVER_SUBSETS = ("val", "test")


class SubmittedQuery(Struct, omit_defaults=True, gc=False):
    qid: int | str
    query: str
    vid: str
    pred_relevant_windows: list[Window] | None = None
    pred_saliency_scores: list[float] = []


def write_zip(path: Path, subsets: Mapping[str, Iterable[SubmittedQuery]]) -> None:
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
        for subset, lines in subsets.items():
            with archive.open(f"hl_{subset}_submission.jsonl", "w") as file:
                file.writelines(msgspec.json.encode(line) + b"\n" for line in lines)
