"""Text features for a dataset's queries: those imported with its video features, else encoded once and cached."""

import io
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from avfeat.datasets.layouts import Layout
from avfeat.datasets.streams import LOAD_ERRORS, path_for
from avfeat.engines.text import TextEncoder, TextStates, reads_text, text_encoder
from avfeat.errors import AvfeatError, some
from avfeat.files import PathLike, cache_dir, key_of, write_bytes
from avfeat.observer import Progress, note
from avfeat.storage import Location, storage_at
from avfeat.store import Spec, Store
from avfeat.store.labels import Labels, Query

IMPORTED = "queries.npz"  # in the store
_TEXTS_PER_FILE = 512  # of the cache; also the most that an interruption loses
_NO_EMBEDDING = np.zeros(0, np.float32)


def text_feature(names: Iterable[str]) -> str:
    """The feature whose text tower reads a store's queries. Where none has one, it is CLIP's."""
    # A stored name is never opened as a card's path: only a user may name code to run.
    return next((name for name in sorted(names) if not name.lower().endswith(".toml") and reads_text(name)), "clip")


def encoder_for(specs: Mapping[str, Spec], weights: Mapping[str, PathLike] | None = None) -> TextEncoder:
    """With the very weights that made the features."""
    name = text_feature(specs)
    return text_encoder(name, (weights or {}).get(name), specs.get(name))


def texts_of(video: str, labels: Labels) -> list[Query]:
    """A video's queries. In a highlight dataset, other projects take its title as one."""
    if labels.queries or not labels.title:
        return labels.queries
    return [Query(video, labels.title)]


def query_features(
    store: Store,
    queries: Sequence[Query],
    weights: Mapping[str, PathLike] | None = None,
    specs: Mapping[str, Spec] | None = None,
) -> list[TextStates]:
    """Each query's tokens and embedding, by the text tower among `specs`, which default to the store's."""
    specs = specs or store.specs
    imported = {}
    if all(spec.imported for spec in specs.values()) and storage_at(store.path).size(IMPORTED):
        try:
            imported = _unpack(storage_at(store.path).readable(IMPORTED), {_key(query) for query in queries})
        except LOAD_ERRORS as error:
            raise AvfeatError(f"{store.path / IMPORTED} is damaged ({error}). Run `avfeat prepare` again.") from error
    found = [imported.get(_key(query)) for query in queries]
    lacking = [query.text for query, own in zip(queries, found, strict=True) if not own or not own.embedding.size]
    encoded = encode_once(encoder_for(specs, weights), lacking) if lacking else {}
    features = []
    for query, own in zip(queries, found, strict=True):
        if own and not own.embedding.size:
            own = TextStates(own.tokens, encoded[query.text].embedding)
        features.append(own or encoded[query.text])
    return features


def encode_once(encoder: TextEncoder, texts: Iterable[str]) -> dict[str, TextStates]:
    folder, keys = cache_dir() / "queries" / encoder.key, {text: key_of(text) for text in texts}
    known: dict[str, TextStates] = {}
    for file in folder.glob("[!.]*.npz"):
        with suppress(*LOAD_ERRORS):  # What a damaged file held is encoded again.
            known |= _unpack(file, set(keys.values()))
    new = sorted((text for text, key in keys.items() if key not in known), key=len)
    with Progress("Encoding queries", len(new)) as progress:
        for start in range(0, len(new), _TEXTS_PER_FILE):
            batch = new[start : start + _TEXTS_PER_FILE]
            encoded = dict(zip(map(keys.__getitem__, batch), encoder.states(batch), strict=True))
            write_bytes(folder / f"{key_of(batch)}.npz", _pack(encoded))
            known |= encoded
            progress.update(start + len(batch), f"{start + len(batch)}/{len(new)}")
    return {text: known[key] for text, key in keys.items()}


def import_text(root: Path, layouts: Iterable[Layout], queries: Sequence[Query], store: Location) -> None:
    """Copy the queries' features into the store, from the first of the layouts' folders that `root` has."""
    files = next((each.text for each in layouts if each.text and (root / each.text.pattern).parent.is_dir()), None)
    if not files:
        return
    found, absent = {}, []
    for query in queries:
        path = path_for(root, files.pattern, str(query.qid))
        if path.exists():
            found[_key(query)] = _read_published(path, files.key)
        else:
            absent.append(query.qid)
    if len({(each.tokens.shape[1], each.embedding.size) for each in found.values()}) > 1:
        raise AvfeatError(f"The text features in {(root / files.pattern).parent} differ in width.")
    if absent:
        note(f"avfeat will encode the {len(absent)} queries that have no published text features: {some(absent, 3)}.")
    if found:
        storage_at(store).put(IMPORTED, _pack(found))


def merge_imported(stores: Iterable[Location], output: Location) -> None:
    """Give `output` the imported text features of all these stores."""
    found: dict[str, TextStates] = {}
    for storage in map(storage_at, (output, *stores)):
        if storage.size(IMPORTED):
            found |= _unpack(storage.readable(IMPORTED))
    if found:
        storage_at(output).put(IMPORTED, _pack(found))


def _read_published(path: Path, key: str) -> TextStates:
    try:
        with np.load(path) as file:
            tokens = np.atleast_2d(file[key]).astype(np.float32)
            embedding = file["pooler_output"].astype(np.float32).ravel() if "pooler_output" in file else _NO_EMBEDDING
    except LOAD_ERRORS as error:
        raise AvfeatError(f"Cannot read {path}: {error}. Replace it, or delete it to have its text encoded.") from error
    if tokens.ndim != 2 or not tokens.size or not np.isfinite(tokens).all() or not np.isfinite(embedding).all():
        raise AvfeatError(f"{path} must hold finite numbers, one row per token; its shape is {tokens.shape}.")
    return TextStates(tokens, embedding)


def _key(query: Query) -> str:
    """The text is part of it, so that a renumbered query never takes another's features."""
    return key_of(str(query.qid), query.text)


def _pack(features: Mapping[str, TextStates]) -> memoryview:
    buffer, values = io.BytesIO(), features.values()
    np.savez(
        buffer,
        keys=list(features),
        ends=np.cumsum([len(each.tokens) for each in values]),
        tokens=np.concatenate([each.tokens for each in values]),
        embeddings=np.stack([each.embedding for each in values]),
    )
    return buffer.getbuffer()


def _unpack(source: Path | BinaryIO, wanted: set[str] | None = None) -> dict[str, TextStates]:
    with np.load(source) as file:
        rows = {key: row for row, key in enumerate(file["keys"].tolist()) if wanted is None or key in wanted}
        if not rows:
            return {}
        tokens, embeddings = np.split(file["tokens"], file["ends"][:-1]), file["embeddings"]
    return {key: TextStates(tokens[row], embeddings[row]) for key, row in rows.items()}
