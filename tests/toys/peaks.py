"""A dataset as a user would add one. Each line gives a video, its number of half-second clips, and its best clip."""

from avfeat.datasets.definition import Annotations, Definition
from avfeat.metrics.ranking import Metric
from avfeat.store.labels import Labels


def read(path, rate_of):
    labels = {}
    for line in path.read_text().splitlines():
        video, clips, best = line.split()
        labels[video] = Labels(target=[float(clip == int(best)) for clip in range(int(clips))])
    return Annotations(labels, {video: DATASET.regular_ranges(row.clips) for video, row in labels.items()})


DATASET = Definition(
    name="peaks",
    read=read,
    recognises=lambda path: path.suffix == ".peaks",
    clip_seconds=0.5,
    metrics=[Metric("Peak found", lambda target, scores: target[0, scores.argmax(axis=1)])],
)
