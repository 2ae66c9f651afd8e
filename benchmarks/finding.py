"""How well `find` finds: python -m benchmarks.finding MSRVTT_STORE QUERIES.csv SMALL_STORE... [--part tuning]

MSRVTT_STORE holds MSR-VTT's test videos, and QUERIES.csv gives `video,query`. The small stores hold the videos that
finding.toml's [small] table describes. Settings were chosen with `--part tuning`: the first, third and so on of every
list of prompts. The default part is the others. Every video is searched either way.
"""

import argparse
import csv
import re
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import avfeat
from avfeat.api.search import Search
from avfeat.search.maths import unit
from avfeat.search.query import Mark, Query
from avfeat.search.ranking import Ranking
from avfeat.store import Video

MARKS = 10
SMALL_ARCHIVE = 20


class Archives:
    def __init__(self, store: Path, queries: Path, small_stores: Sequence[Path], part: str) -> None:
        self.search = Search(store, Query())
        self.feature = self.search.scorers.pictures().feature
        with queries.open(encoding="utf-8") as file:
            self.descriptions = {row["video"]: row["query"] for row in csv.DictReader(file)}
        self.large = list(avfeat.open_store(store).values())
        self.small = [video for path in small_stores for video in avfeat.open_store(path).values()]
        self.part = slice(0 if part == "tuning" else 1, None, 2)
        self.prompts = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))

    def table(self, name: str) -> dict[str, str]:
        return dict(list(self.prompts[name].items())[self.part])

    def ranking(self, videos: Sequence[Video]) -> Ranking:
        ranking = self.search.ranking()
        for video in videos:
            ranking.add(video)
        return ranking

    def described_by(self, pattern: str) -> set[str]:
        return {video for video, text in self.descriptions.items() if re.search(pattern, text)}


def found(ranking: Ranking, prompt: str, top: int = 10) -> list[str]:
    return [moment.video for moment in ranking.moments(Query(prompts=(prompt,)), top=top)]


def share(outcomes: Sequence[bool]) -> str:
    return f"{100 * np.mean(outcomes):.1f}% ({sum(outcomes)} of {len(outcomes)})"


def retrieval(archives: Archives) -> None:
    pairs, ranking = list(archives.descriptions.items())[archives.part], archives.ranking(archives.large)
    texts = [text for _, text in pairs]
    archives.search.scorers.prepare(texts)
    embeddings = unit(avfeat.embed_text(texts, features=archives.feature))
    cosines = np.array(
        [(unit(video.features[archives.feature]) @ embeddings.T).max(axis=0) for video in archives.large]
    )
    plain = [archives.large[best].id == video for best, (video, _) in zip(cosines.argmax(axis=0), pairs, strict=True)]
    ours = [ranking.moments(Query(prompts=(text,), min_score=0), top=1)[0].video == video for video, text in pairs]
    print(f"R@1 over {len(archives.large)} videos: best clip's cosine {share(plain)}; find {share(ours)}")


def joined(videos: Sequence[Video], feature: str, repeats: int) -> tuple[Video, np.ndarray]:
    """The videos as one long recording, and the name of the video that each of its clips came from."""
    rows = np.concatenate([video.features[feature] for video in videos] * repeats)
    names = np.concatenate([[video.id] * len(video.times) for video in videos] * repeats)
    times = 2.0 * (np.arange(len(rows))[:, None] + [0, 1])
    return replace(videos[0], times=times, features={feature: rows}, own_tracks={}), names


def no_match(archives: Archives) -> None:
    """A present prompt counts if a video that shows it is among the ten moments listed."""
    absent = archives.prompts["absent"][archives.part]
    absent_from_small = absent + archives.prompts["absent_from_small"][archives.part]
    in_large = {prompt: archives.described_by(pattern) for prompt, pattern in archives.table("msrvtt").items()}
    in_small = {
        prompt: {video.id for video in archives.small if re.search(pattern, video.id)}
        for prompt, pattern in archives.table("small").items()
    }

    def report(title: str, present: Sequence[bool], nothing: Sequence[bool]) -> None:
        print(f"{title}: present found {share(present)}; absent find nothing {share(nothing)}")

    for videos, present, missing in ((archives.large, in_large, absent), (archives.small, in_small, absent_from_small)):
        ranking = archives.ranking(videos)
        hits = [not right.isdisjoint(found(ranking, prompt)) for prompt, right in present.items()]
        report(f"{len(videos)} videos", hits, [not found(ranking, prompt) for prompt in missing])

    alone = {video.id: archives.ranking([video]) for video in archives.small}
    hits = [any(found(alone[video], prompt) for video in right) for prompt, right in in_small.items()]
    report("1 video", hits, [not found(each, prompt) for each in alone.values() for prompt in absent_from_small])

    recording, names = joined(archives.small, archives.feature, repeats=5)
    ranking, hits = archives.ranking([recording]), []
    for prompt, right in in_small.items():
        moments = ranking.moments(Query(prompts=(prompt,)), top=50)
        hits.append(any(names[int((moment.start + moment.end) / 4)] in right for moment in moments))
    report(f"One recording of {len(names) // 30} minutes", hits, [not found(ranking, p) for p in absent_from_small])

    hits, nothing = [], []
    described = set(list(archives.descriptions)[archives.part])
    for start in range(0, len(archives.large) - SMALL_ARCHIVE + 1, SMALL_ARCHIVE):
        videos = archives.large[start : start + SMALL_ARCHIVE]
        ranking = archives.ranking(videos)
        hits += [v.id in found(ranking, archives.descriptions[v.id]) for v in videos if v.id in described]
        nothing += [not found(ranking, prompt) for prompt in absent]
    report(f"{SMALL_ARCHIVE} of MSR-VTT at a time, by their descriptions", hits, nothing)


def feedback(archives: Archives) -> None:
    """A user has a subject in mind, types something vague, and marks ten videos' best moments."""
    ranking, rows = archives.ranking(archives.large), []

    def unmarked(query: Query, marks: Sequence[Mark], done: Sequence[Mark]) -> list:
        """The best moment of each of the best ten videos that are not `done`."""
        best, seen = {}, {mark.video for mark in done}
        for moment in ranking.moments(query, marks, top=80):
            if moment.video not in seen:
                best.setdefault(moment.video, moment)
        return list(best.values())[:10]

    for prompt, pattern in archives.table("vague").items():
        query, right = Query(prompts=(prompt,), min_score=0), archives.described_by(pattern)
        at_once = [Mark(m.video, m.start, m.end, m.video in right) for m in unmarked(query, [], [])]
        in_turn: list[Mark] = []
        for _ in range(MARKS):
            best = unmarked(query, in_turn, in_turn)[0]
            in_turn.append(Mark(best.video, best.start, best.end, best.video in right))
        cases = (([], at_once), (at_once, at_once), ([], in_turn), (in_turn, in_turn))
        rows.append([np.mean([m.video in right for m in unmarked(query, marks, done)]) for marks, done in cases])
    before, after, before_in_turn, after_in_turn = 100 * np.mean(rows, axis=0)
    print(f"Precision of the next ten, over {len(rows)} vague prompts, without and with ten marks:")
    print(f"  marking the first ten: {before:.1f} to {after:.1f}")
    print(f"  marking the first, ten times over: {before_in_turn:.1f} to {after_in_turn:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", type=Path)
    parser.add_argument("queries", type=Path)
    parser.add_argument("small_stores", type=Path, nargs="+")
    parser.add_argument("--part", choices=["tuning", "reported"], default="reported")
    measures = {measure.__name__: measure for measure in (retrieval, no_match, feedback)}
    parser.add_argument("--only", choices=measures)
    arguments = parser.parse_args()
    archives = Archives(arguments.store, arguments.queries, arguments.small_stores, arguments.part)
    for name, measure in measures.items():
        if arguments.only in (None, name):
            measure(archives)


if __name__ == "__main__":
    main()
