"""From a store's raw rows to the padded batches that detectors take."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from avfeat.errors import AvfeatError
from avfeat.learning.settings import GradientSettings, Settings
from avfeat.networks.clips import Clips, Shape
from avfeat.store import Spec, Store, Video
from avfeat.store.labels import Labels

_VIDEOS_FOR_STATISTICS = 256
CACHE_BYTES = 1 << 30  # Videos past this are read again on each pass.


@dataclass(frozen=True)
class Example:
    """One video, or a window of one. Every tensor has one row per clip."""

    picture: Tensor
    sound: Tensor
    position: Tensor
    target: Tensor  # zeros without labels
    has_audio: bool
    topic: int
    video: str = ""

    def __len__(self) -> int:
        return len(self.picture)

    def window(self, start: int, size: int) -> "Example":
        if size >= len(self):
            return self
        rows = {name: getattr(self, name)[start : start + size] for name in ("picture", "sound", "position", "target")}
        return replace(self, **rows)


class Inputs:
    """Joins features into two streams. With one modality, that one comes first and the video counts as silent."""

    def __init__(self, specs: Mapping[str, Spec], settings: Settings, topics: Sequence[str]) -> None:
        self.specs, self.settings, self.topics = specs, settings, list(topics)
        pictures = [name for name in sorted(specs) if specs[name].modality == "picture"]
        sounds = [name for name in sorted(specs) if specs[name].modality == "sound"]
        self.first, self.second = (pictures, sounds) if pictures else (sounds, [])
        self.shape = Shape(
            picture=sum(specs[name].width for name in self.first),
            sound=sum(specs[name].width for name in self.second) or 1,
            topics=len(self.topics),
        )
        self.statistics: dict[str, Tensor] = {}  # of the training videos: each feature's `mean`, `length` and `signed`

    def fit(self, store: Store, videos: Sequence[str]) -> None:
        """The mean is most of each raw vector, and would hide what varies."""
        sample = evenly(videos, _VIDEOS_FOR_STATISTICS)
        for name in self.specs:
            if self.settings.root and any(video.features[name].min() < 0 for video in store.read_all(sample, [name])):
                self.statistics[f"signed.{name}"] = torch.ones(())
            if self.settings.scale == "corpus":
                lengths = [self._rooted(video, name).norm(dim=1).mean() for video in store.read_all(sample, [name])]
                self.statistics[f"length.{name}"] = torch.stack(lengths).mean()
            if self.settings.centre == "corpus":
                means = [self._scaled(video, name).mean(0) for video in store.read_all(sample, [name])]
                self.statistics[f"mean.{name}"] = torch.stack(means).mean(0)

    def example(self, video: Video, topic: str = "", target: Sequence[float] = ()) -> Example:
        clips = len(video.times)
        return Example(
            picture=self._stream(video, self.first),
            sound=self._stream(video, self.second) if self.second else torch.zeros(clips, 1),
            position=(torch.arange(clips) + 0.5) / clips,
            target=torch.tensor(target) if len(target) else torch.zeros(clips),
            has_audio=video.has_audio and bool(self.second),
            topic=self.topics.index(topic) if topic in self.topics else -1,
            video=video.id,
        )

    def _stream(self, video: Video, names: list[str]) -> Tensor:
        parts = [self._scaled(video, name) for name in names]
        for name, rows in zip(names, parts, strict=True):
            rows -= rows.mean(0) if self.settings.centre == "video" else self.statistics.get(f"mean.{name}", 0)
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def _scaled(self, video: Video, name: str) -> Tensor:
        """Every feature gets the same length, in each clip or on average, so that none drowns another."""
        rows = self._rooted(video, name)
        lengths = rows.norm(dim=1, keepdim=True)
        if not lengths.isfinite().all():
            raise AvfeatError(f"The {name} features of {video.id} are not finite. Run `avfeat info STORE --verify`.")
        return rows * (self.settings.length / self.statistics.get(f"length.{name}", lengths).clamp(min=1e-12))

    def _rooted(self, video: Video, name: str) -> Tensor:
        """Square roots even out features that are never negative. They only distort an embedding such as CLIP's."""
        rows = torch.from_numpy(video.features[name])
        if not self.settings.root or f"signed.{name}" in self.statistics:
            return rows
        return rows.abs().sqrt_().copysign_(rows)


class Corpus:
    """Training videos, read from the store as they are needed."""

    def __init__(self, store: Store, inputs: Inputs, labels: Mapping[str, Labels], device: str) -> None:
        self.store, self.inputs, self.labels, self.device = store, inputs, labels, device
        self._cache: dict[str, Example] = {}
        self._free_bytes = CACHE_BYTES

    def __getitem__(self, video: str) -> Example:
        if video in self._cache:
            return self._cache[video]
        labels = self.labels.get(video, Labels())
        example = self.inputs.example(self.store.read(video, self.inputs.specs), labels.topic, labels.target)
        if (size := example.picture.nbytes + example.sound.nbytes) <= self._free_bytes:
            self._cache[video] = example
            self._free_bytes -= size
        return example

    def crop(self, video: str, size: int, random: np.random.Generator) -> Example:
        example = self[video]
        return example.window(int(random.integers(max(len(example) - size, 0) + 1)), size)

    def epoch(
        self, videos: Sequence[str], settings: GradientSettings, random: np.random.Generator
    ) -> Iterator[list[Example]]:
        """Shuffled batches of similar length. A long video counts once per window; a small corpus is repeated."""
        clips = {video: self.store.entry(video).clips for video in videos}
        turns = [video for video in videos for _ in range(ceil(clips[video] / settings.window))]
        steps = 0
        while steps < max(settings.least_steps, 1):
            order = sorted(turns, key=lambda video: clips[video] * random.uniform(0.7, 1.3))
            for batch in random.permutation(ceil(len(order) / settings.batch)):
                chosen = order[batch * settings.batch :][: settings.batch]
                yield [self.crop(video, settings.window, random) for video in chosen]
                steps += 1


def collate(examples: Sequence[Example], device: str) -> tuple[Clips, Tensor]:
    """A padded batch, and its targets."""

    def padded(name: str) -> Tensor:
        rows = [getattr(example, name) for example in examples]
        return (rows[0][None] if len(rows) == 1 else pad_sequence(rows, batch_first=True)).to(device)

    lengths, has_audio, topic = torch.tensor([[len(e), e.has_audio, e.topic] for e in examples], device=device).T
    mask = torch.arange(max(map(len, examples)), device=device) < lengths[:, None]
    clips = Clips(
        picture=padded("picture"),
        sound=padded("sound"),
        mask=mask,
        has_audio=has_audio.bool(),
        position=padded("position"),
        topic=topic,
    )
    return clips, padded("target")


def evenly[T](items: Sequence[T], most: int) -> Sequence[T]:
    """At most `most` of the items, evenly spaced."""
    return items[:: ceil(len(items) / most) or 1]
