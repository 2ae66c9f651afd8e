"""The one routine behind every way of running: decoders feed batches, batches feed networks, videos go to a store."""

import queue
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from avfeat.backbones.weights import Checkpoint
from avfeat.engines.choice import Engine, Hardware, load_engines
from avfeat.extraction.decoders import Decoder, Room
from avfeat.extraction.messages import Beat, Decoded, Failed, Piece, Request
from avfeat.extraction.plan import Job, ranges_key
from avfeat.extraction.recipe import Recipe
from avfeat.extraction.tally import Report, Status, Tally
from avfeat.media.clock import Clock
from avfeat.store import Entry, Spec, Video
from avfeat.store.failures import Failure, forget_failure, record_failure
from avfeat.store.writer import Writer

_PARTIAL_BATCH_SECONDS = 10.0  # the longest that a decoded video waits for a batch to fill
_DECODING_LOAD = 0.25  # core-seconds a second of 1080p video
_WAITING_BYTES_A_CORE = 64 << 20  # decoded but not yet in a batch


@dataclass
class _Video:
    job: Job
    decoder: Decoder
    outputs: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))  # by feature, in input order
    waiting: int = 0
    beat: Beat | None = None
    decoded: Decoded | None = None
    moved_at: float = 0.0  # when it was decoded, or when one of its inputs last joined a batch


_Slot = tuple[int, int, Piece]  # a video's number, the input's place among its feature's, and the input


class Worker:
    """Keeps its decoders and networks from one `run` to the next."""

    def __init__(
        self,
        store: Path,
        recipe: Recipe,
        checkpoints: Mapping[str, Checkpoint],
        specs: Mapping[str, Spec],
        hardware: Hardware,
    ) -> None:
        self.store, self.recipe, self.hardware = store, recipe, hardware
        self.checkpoints, self.specs = checkpoints, specs
        self._events: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()
        self._room = Room(_WAITING_BYTES_A_CORE * min(max(hardware.cores, 2), 16))
        self._decoders: list[Decoder] = []
        self._engines: dict[str, Engine] = {}
        self._lanes = ThreadPoolExecutor(hardware.lanes)

    def close(self) -> None:
        for decoder in self._decoders:
            decoder.close()
        self._lanes.shutdown(cancel_futures=True)

    def run(
        self,
        jobs: Sequence[Job],
        all_bytes: int,
        report: Report = lambda status: None,
        loaded: Callable[[], None] = lambda: None,
    ) -> Tally:
        """Extract `jobs`, part of a run over `all_bytes` of video. However it ends, finished videos are written."""
        self._tally, self._todo, self._report = Tally(), deque(enumerate(jobs)), report
        self._open: dict[int, _Video] = {}
        self._batches: dict[tuple[str, tuple[int, ...]], list[_Slot]] = defaultdict(list)
        self._held: deque[tuple[int, Piece]] = deque()
        self._running, self._unrecorded = 0, list[Failure]()
        while len(self._decoders) < min(len(jobs), self._most_decoders()):
            self._decoders.append(Decoder(lambda number, message: self._events.put((number, message)), self._room))
        self._idle = list(self._decoders)
        decoded_before, self._watched = self._decoding_seconds(), time.monotonic()
        self._start_videos()  # They decode while the networks load.
        with Writer(self.store, self.specs) as self._writer:
            self._load({name for job in jobs for name in job.features}, jobs[0].ranges is None, all_bytes)
            loaded()
            self._record_failures()
            while self._open or self._held or self._running:  # A failed video's inputs must not reach the next run.
                self._feed_networks()
                self._step()
                self._record_failures()
        self._tally.spent |= {
            "decoding": self._decoding_seconds() - decoded_before,
            "writing": self._writer.seconds_writing,
        }
        return self._tally

    def _load(self, features: set[str], regular: bool, all_bytes: int) -> None:
        def job_seconds() -> float:
            while self._open and not any(video.beat for video in self._open.values()):
                self._step()
            return self._status().expected_seconds(all_bytes)

        started, clip_seconds = time.monotonic(), self.recipe.clip_seconds if regular else None
        names = sorted(features - self._engines.keys())
        networks = {name: (self.recipe.cards[name], self.checkpoints[name]) for name in names}
        self._engines |= load_engines(networks, self.hardware, clip_seconds, job_seconds)
        self._tally.spent["loading"] += time.monotonic() - started

    def _step(self) -> None:
        self._handle_event()
        self._start_videos()
        if (waited := time.monotonic() - self._watched) > 0.25:
            self._watched += waited
            for decoder in self._decoders:
                decoder.watch(min(waited, 2.0))
            self._writer.flush_if_due()
            self._report(self._status())

    def _status(self) -> Status:
        return self._tally.status((video.beat, video.job.size) for video in self._open.values() if video.beat)

    def _most_decoders(self) -> int:
        """Twice the cores' share that decoding 1080p would take. More would only hold memory while they wait."""
        cores, cards = self.hardware.cores, self.recipe.cards.values()
        networks = sum(self.hardware.load(card, self.recipe.clip_seconds) for card in cards)
        return min(cores, max(2, round(2 * cores * _DECODING_LOAD / (_DECODING_LOAD + networks))))

    def _decoding_seconds(self) -> float:
        return sum(decoder.cpu_seconds() for decoder in self._decoders)

    def _start_videos(self) -> None:
        cores = max(self.hardware.cores // max(len(self._todo) + len(self._open), 1), 1)
        while self._idle and self._todo:
            (number, job), decoder = self._todo.popleft(), self._idle.pop()
            self._open[number] = _Video(job, decoder)
            rules = {name: self.recipe.cards[name].input for name in job.features}
            clock = Clock(self.recipe.clip_seconds, job.ranges)
            load = sum(self.hardware.load(self.recipe.cards[name], clock.clip_seconds) for name in job.features)
            decoder.start(number, Request(job.path, rules, clock, self.recipe.decoder, cores, load))

    def _handle_event(self) -> None:
        try:
            number, message = self._events.get(timeout=0.25)
        except queue.Empty:
            return
        if isinstance(message, Future):
            self._collect(number, message)
            return
        video = self._open[number]
        if isinstance(message, Beat):
            video.beat = message
        elif isinstance(message, Piece):
            video.waiting += 1
            self._held.append((number, message))
        else:
            self._idle.append(video.decoder)
            if isinstance(message, Failed):
                self._fail(number, "decode", message.cause)
            else:
                video.decoded, video.moved_at = message, time.monotonic()
                video.beat = Beat(message.seconds, message.seconds)
                self._finish_if_whole(number)

    def _feed_networks(self) -> None:
        """Batches fill across videos. Inputs stay held, and so the decoders wait, while the networks are busy."""
        most = self.hardware.lanes + 1
        while self._held and self._running < most:
            number, piece = self._held.popleft()
            self._room.give(piece.data.nbytes)
            if video := self._open.get(number):
                key = piece.feature, piece.data.shape
                self._batches[key].append((number, len(video.outputs[piece.feature]), piece))
                video.outputs[piece.feature].append(None)
                video.moved_at = time.monotonic()
                if len(self._batches[key]) >= self._engines[piece.feature].batch:
                    self._submit(key)
        nothing_more = not self._held and len(self._idle) == len(self._decoders)
        overdue = time.monotonic() - _PARTIAL_BATCH_SECONDS
        for key, slots in list(self._batches.items()):
            oldest = self._open.get(slots[0][0])
            if self._running <= most and (nothing_more or not oldest or (oldest.decoded and oldest.moved_at < overdue)):
                self._submit(key)

    def _submit(self, key: tuple[str, tuple[int, ...]]) -> None:
        slots, self._running = self._batches.pop(key), self._running + 1
        future = self._lanes.submit(_run_batch, self._engines[key[0]], [piece for _, _, piece in slots])
        places = key[0], [slot[:2] for slot in slots]
        future.add_done_callback(lambda done: self._events.put((places, done)))

    def _collect(
        self, places: tuple[str, list[tuple[int, int]]], future: Future[tuple[list[np.ndarray], float]]
    ) -> None:
        (feature, slots), (outputs, seconds) = places, future.result()
        self._running -= 1
        self._tally.spent[feature] += seconds
        for (number, place), units in zip(slots, outputs, strict=True):
            if video := self._open.get(number):
                video.outputs[feature][place] = units
                video.waiting -= 1
                self._finish_if_whole(number)

    def _finish_if_whole(self, number: int) -> None:
        video = self._open[number]
        job, decoded = video.job, video.decoded
        if not decoded or video.waiting:
            return
        features = {
            name: decoded.poolings[name].apply(np.concatenate(video.outputs.pop(name))) for name in job.features
        }
        if broken := [name for name, rows in features.items() if not np.isfinite(rows).all()]:
            self._fail(number, "network", f"{broken[0]} gave values that are not finite; check its weights")
            return
        clips, damaged = len(decoded.times), int(decoded.damaged.sum())
        entry = Entry(
            job.id,
            decoded.source,
            ranges_key(job.ranges),
            job.revision,
            decoded.seconds,
            decoded.has_audio,
            clips,
            damaged,
        )
        self._writer.add(Video(entry, decoded.times, features, decoded.damaged))
        forget_failure(self.store, job.id)
        self._tally.add(Tally([job.id], [], [job.id] * bool(damaged), decoded.seconds, job.size))
        del self._open[number]

    def _record_failures(self) -> None:
        while self._unrecorded:
            record_failure(self.store, self._unrecorded.pop())

    def _fail(self, number: int, stage: str, cause: str) -> None:
        failure = self._open.pop(number).job.failure(stage, cause)
        self._tally.failed.append(failure)
        self._unrecorded.append(failure)


def _run_batch(engine: Engine, pieces: list[Piece]) -> tuple[list[np.ndarray], float]:
    """Each input's units: the means of its runs of outputs."""
    started = time.monotonic()
    outputs = engine.run([piece.data for piece in pieces])
    units = []
    for piece, output in zip(pieces, outputs, strict=True):
        states = output.reshape(-1, output.shape[-1])
        units.append(
            np.add.reduceat(states, piece.cuts) / np.diff([*piece.cuts, len(states)]).astype(np.float32)[:, None]
        )
    return units, time.monotonic() - started
