"""Each dataset's own files, made small. Every maker returns the annotations' path and the folder of videos."""

import json

import h5py
import numpy as np

from tests.helpers import write_video

TVSUM = {
    f"v{n}_-x": ("VT" if n < 5 else "BK", 25 if n % 2 else 30, 7 + n % 3) for n in range(10)
}  # topic, fps, seconds
YOUTUBE_CLIPS = [[0.0, 100.0], [50.0, 148.0], [100.0, 180.0]]


def brightening(fps):
    return lambda frame: np.full((48, 64, 3), 10 * frame / fps, np.uint8)


def tvsum_ratings(video):
    _, fps, seconds = TVSUM[video]
    shots = np.random.default_rng(int(video[1])).integers(1, 6, (20, 5))
    return shots, np.roll(shots.repeat(2 * fps, 1), 2, 1)[
        :, : fps * seconds
    ]  # shots begin a little late, as real ones do


def tvsum(root, form="mat"):
    (root / "data").mkdir(parents=True)
    for video, (_, fps, seconds) in TVSUM.items():
        write_video(root / "video" / f"{video}.mp4", seconds, fps, draw=brightening(fps), audio="aac")
    if form == "tsv":
        rows = [f"{v}\t{TVSUM[v][0]}\t{','.join(map(str, row))}" for v in TVSUM for row in tvsum_ratings(v)[1]]
        (root / "data" / "ydata-tvsum50-anno.tsv").write_text("\n".join(rows))
        info = [f"{topic}\t{video}\ta title\ta url\t0:{seconds:02d}" for video, (topic, _, seconds) in TVSUM.items()]
        (root / "data" / "ydata-tvsum50-info.tsv").write_text(
            "\n".join(["category\tvideo_id\ttitle\turl\tlength", *info])
        )
        return root / "data", root / "video"
    with h5py.File(root / "data" / "ydata-tvsum50.mat", "w", userblock_size=512) as file:
        for column in ("video", "category", "length", "user_anno"):
            references = file.create_dataset(f"tvsum50/{column}", (len(TVSUM), 1), h5py.ref_dtype)
            for row, (video, (topic, _, seconds)) in enumerate(TVSUM.items()):
                value = {
                    "video": video,
                    "category": topic,
                    "length": [[seconds + 0.02]],
                    "user_anno": tvsum_ratings(video)[1] * 1.0,
                }[column]
                data = np.array([[ord(letter)] for letter in value], np.uint16) if isinstance(value, str) else value
                references[row, 0] = file.create_dataset(f"#refs#/{column}{row}", data=data).ref
    return root / "data" / "ydata-tvsum50.mat", root / "video"


def youtube(root):
    """`gone` has left YouTube, and `short` is not the video that was labelled."""
    for topic, fps in (("dog", 10), ("skiing", 30)):
        lists = [
            [[f"{topic}1"], "TraiTightL"],
            [[f"{topic}-gone"], "TraiLooseL"],
            [[f"{topic}2"], "TestTightL"],
            [[f"{topic}-short"], "TestLooseL"],
        ]
        for (video,), _ in lists:
            (folder := root / "labels" / topic / video).mkdir(parents=True)
            (folder / "clip.json").write_text(json.dumps(YOUTUBE_CLIPS))
            (folder / "match_label.json").write_text(json.dumps([YOUTUBE_CLIPS, [-1, 1, 0]]))
            (folder / "mturk_label.json").write_text(json.dumps([YOUTUBE_CLIPS, [0.0, 3.5, 0.4]]))
            if "gone" not in video:
                write_video(
                    root / "video" / f"{video}.mp4",
                    (60 if "short" in video else 180) / fps,
                    fps,
                    draw=brightening(fps),
                    audio="aac",
                )
        (root / "labels" / topic / "vlist.json").write_text(json.dumps(lists))
    return root / "labels", root / "video"


def qvhighlights(root):
    def row(qid, vid, labelled=True):
        labels = {"relevant_clip_ids": [qid % 3], "saliency_scores": [[4, 3, 2]]} if labelled else {}
        return json.dumps({"qid": qid, "query": "a dog " * qid, "duration": 7, "vid": f"{vid}_0.0_7.0", **labels})

    root.mkdir(parents=True, exist_ok=True)
    for subset, rows in {
        "train": [row(1, "a")],
        "val": [row(2, "b"), row(3, "b")],
        "test": [row(4, "c", False)],
    }.items():
        (root / f"highlight_{subset}_release.jsonl").write_text("\n".join(rows))
    for vid in "abc":
        write_video(root / "video" / f"{vid}_0.0_7.0.mp4", 7, 10, draw=brightening(10), audio="aac")
    return root, root / "video"
