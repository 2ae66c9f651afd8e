"""One run of a worker: decoders feed batches, batches feed networks, and their outputs become videos.

One thread makes every decision. Decoders and lanes (the threads that run networks) tell it what has happened by
putting events on a queue.
"""

import contextvars
import queue
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from avfeat.errors import VideoError
from avfeat.extraction.assembly import OpenTrack, OpenVideo
from avfeat.extraction.batching import Batch, Batcher, Item
from avfeat.extraction.decoders import ByteBudget, Decoder
from avfeat.extraction.messages import Decoded, Heartbeat, Message, NetworkInput, Request, TrackInput
from avfeat.extraction.networks import Networks
from avfeat.extraction.stage import Job, Status, Update
from avfeat.media.clock import Clock
from avfeat.store.failures import Failure

_TICK_SECONDS = 0.25
_PARTIAL_BATCH_SECONDS = 10.0  # the longest that a decoded video waits for a batch to fill
_WAITING_BYTES_PER_CORE = 64 << 20  # decoded, but not yet handed to a network


@dataclass(frozen=True)
class _DecoderSpoke:
    decoder: Decoder
    video: OpenVideo
    message: Message


@dataclass(frozen=True)
class _BatchEnded:
    batch: Batch
    future: Future[Any]


@dataclass(frozen=True)
class _TrackStepEnded:
    video: OpenVideo
    feature: str
    future: Future[Any]


class Scheduler:
    def __init__(self, networks: Networks, decoders: list[Decoder], jobs: Sequence[Job]) -> None:
        self.networks, self.recipe, self.hardware = networks, networks.recipe, networks.hardware
        self.decoders, self.idle = decoders, list(decoders)
        self.gpus = gpu_indices(self.hardware.devices)
        self.jobs, self.todo = jobs, deque(jobs)
        self.open: dict[str, OpenVideo] = {}
        self.events: queue.SimpleQueue[_DecoderSpoke | _BatchEnded | _TrackStepEnded] = queue.SimpleQueue()
        self.held: deque[Item] = deque()  # inputs that wait for a lane, and count against the budget
        self.budget = ByteBudget(_WAITING_BYTES_PER_CORE * min(max(self.hardware.cores, 2), 16))
        self.batcher = Batcher(networks.batch_size)
        self.lanes = ThreadPoolExecutor(self.hardware.lanes)
        self.batches_running = 0
        self.ready: deque[Update] = deque()
        self.finished = Status()
        self.spent: dict[str, float] = defaultdict(float)
        self.decoding_before = self._decoding_seconds()
        self.ticked = time.monotonic()

    def updates(self) -> Generator[Update, None, None]:
        self._start_videos()  # They decode while the networks load.
        self._load()
        while self.open or self.todo or self.ready:
            self._start_videos()
            self._feed_networks()
            self._feed_tracks()
            if not self.ready:
                self._wait()
            while self.ready:
                yield self.ready.popleft()
        yield self._status()

    def _load(self) -> None:
        started = time.monotonic()
        features = {name for job in self.jobs for name in job.features}
        self.networks.load(features, regular_clips=self.jobs[0].ranges is None)
        self.spent["loading"] = time.monotonic() - started

    def _start_videos(self) -> None:
        """Decoders stay idle while slow tracks are behind, or many videos would be half done and none finished."""
        behind = sum(1 for video in self.open.values() if video.decoded and video.awaits_tracks)
        cores = max(self.hardware.cores // max(len(self.todo) + len(self.open), 1), 1)
        while self.idle and self.todo and behind <= self.hardware.lanes:
            job, decoder = self.todo.popleft(), self.idle.pop()
            cards = [self.recipe.cards[name] for name in job.features]
            tracks = {card.name: OpenTrack() for card in cards if card.output != "clips"}
            video = self.open[job.id] = OpenVideo(job, tracks)
            request = Request(
                path=job.path,
                rules={card.name: card.input for card in cards},
                clock=Clock(self.recipe.clip_seconds, job.ranges),
                decoder=self.recipe.decoder,
                cores=cores,
                network_load=self.networks.core_seconds(job.features),
                audio_track=self.recipe.audio_track,
                gpu=self.gpus[self.decoders.index(decoder) % len(self.gpus)],
                known=job.source if job.sha256 else None,
            )
            decoder.start(request, partial(self._deliver, decoder, video))

    def _deliver(self, decoder: Decoder, video: OpenVideo, message: Message) -> None:
        """Runs on the decoder's thread."""
        if isinstance(message, NetworkInput | TrackInput):
            self.budget.take(message.nbytes)
        self.events.put(_DecoderSpoke(decoder, video, message))

    def _feed_networks(self) -> None:
        """One batch more than there are lanes is under way, so that no lane waits for this thread."""
        while self.held and self.batches_running <= self.hardware.lanes:
            item = self.held.popleft()
            self.budget.give_back(item.input.nbytes)
            if video := self.open.get(item.video):
                video.active_at = time.monotonic()
                if batch := self.batcher.add(item):
                    self._submit(batch)
        while self.batches_running <= self.hardware.lanes + 1 and (batch := self.batcher.take_partial(self._is_due)):
            self._submit(batch)

    def _is_due(self, item: Item) -> bool:
        if not self.held and not self.todo and len(self.idle) == len(self.decoders):
            return True  # No more inputs will come.
        video = self.open[item.video]
        return video.decoded is not None and time.monotonic() - video.active_at > _PARTIAL_BATCH_SECONDS

    def _submit(self, batch: Batch) -> None:
        self.batches_running += 1
        self._on_lane(partial(self.networks.run, batch), partial(_BatchEnded, batch))

    def _feed_tracks(self) -> None:
        for video in self.open.values():
            for feature, track in video.tracks.items():
                if track.busy or track.result is not None:
                    continue
                extractor = self.networks.extractors[feature]
                if track.chunks:
                    chunk = track.chunks.popleft()
                    self.budget.give_back(chunk.nbytes)
                    step = partial(track.feed, extractor, chunk)
                elif video.decoded:
                    step = partial(track.finish, extractor, video.decoded.seconds)
                else:
                    continue
                track.busy = True
                self._on_lane(step, partial(_TrackStepEnded, video, feature))

    def _on_lane(self, work: Callable[[], Any], event: Callable[[Future[Any]], _BatchEnded | _TrackStepEnded]) -> None:
        future = self.lanes.submit(contextvars.copy_context().run, _timed, work)
        future.add_done_callback(lambda done: self.events.put(event(done)))

    def _wait(self) -> None:
        """Handle one event, and now and then check on the decoders and report."""
        try:
            event = self.events.get(timeout=_TICK_SECONDS)
        except queue.Empty:
            event = None
        if isinstance(event, _DecoderSpoke):
            self._on_message(event)
        elif isinstance(event, _BatchEnded):
            self._on_batch(event)
        elif isinstance(event, _TrackStepEnded):
            self._on_track_step(event)
        waited = time.monotonic() - self.ticked
        if waited > _TICK_SECONDS:
            self.ticked += waited
            for decoder in self.decoders:
                decoder.watch(min(waited, 2.0))
            self.ready.append(self._status())

    def _on_message(self, event: _DecoderSpoke) -> None:
        video, message = event.video, event.message
        if isinstance(message, Heartbeat):
            video.heartbeat = message
        elif isinstance(message, NetworkInput):
            self.held.append(Item(video.job.id, video.next_position(message.feature), message))
        elif isinstance(message, TrackInput):
            if video.error:
                self.budget.give_back(message.nbytes)
            else:
                video.tracks[message.feature].chunks.append(message.chunk)
        elif isinstance(message, Decoded):
            self.idle.append(event.decoder)
            video.decoded, video.active_at = message, time.monotonic()
            video.heartbeat = Heartbeat(message.seconds, message.seconds)
            self._finish_if_complete(video)
        else:
            self.idle.append(event.decoder)
            self._fail(video, video.job.failure("decode", message.cause, message.lasting))

    def _on_batch(self, event: _BatchEnded) -> None:
        self.batches_running -= 1
        outputs, seconds = event.future.result()
        self.spent[event.batch.feature] += seconds
        for item, units in zip(event.batch.items, outputs, strict=True):
            if video := self.open.get(item.video):
                video.units[event.batch.feature][item.position] = units
                self._finish_if_complete(video)

    def _on_track_step(self, event: _TrackStepEnded) -> None:
        video = event.video
        if video.job.id not in self.open:
            return
        try:
            result, seconds = event.future.result()
        except VideoError as error:
            video.error = str(error)  # It fails once its decoder has ended.
            self.budget.give_back(video.drop_tracks())
        else:
            self.spent[event.feature] += seconds
            if track := video.tracks.get(event.feature):
                track.busy, track.result = False, result
        self._finish_if_complete(video)

    def _finish_if_complete(self, video: OpenVideo) -> None:
        if not video.is_complete:
            return
        try:
            result = video.finish(self.recipe.cards, self.networks.precision())
        except VideoError as error:
            self._fail(video, video.job.failure("network", str(error)))
            return
        del self.open[video.job.id]
        self.finished = Status.total([self.finished, Status(result.seconds, result.seconds, video.job.size)])
        self.ready.append(result)

    def _fail(self, video: OpenVideo, failure: Failure) -> None:
        del self.open[video.job.id]
        self.batcher.discard(video.job.id)
        self.budget.give_back(video.drop_tracks())
        self.ready.append(failure)

    def _status(self) -> Status:
        spent = Status(spent={**self.spent, "decoding": self._decoding_seconds() - self.decoding_before})
        return Status.total([self.finished, spent, *(video.status() for video in self.open.values())])

    def _decoding_seconds(self) -> float:
        return sum(decoder.cpu_seconds() for decoder in self.decoders)


def gpu_indices(devices: list[str]) -> list[int]:
    """The GPUs that hardware decoding may use: those of the networks, or else the first."""
    return [int(device.removeprefix("cuda:")) for device in devices if device.startswith("cuda:")] or [0]


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.monotonic()
    return work(), time.monotonic() - started
