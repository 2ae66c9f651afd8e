"""Datasets as other projects publish them, with generated features. Every maker returns `prepare`'s arguments."""

import json

import numpy as np

SUBJECTS = ["a dog", "a boat", "a red car", "two cats", "a tall tree", "some bread"]
WIDEN = np.eye(16, 512)  # to CLIP's width


def save(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        np.savez(path, features=rows.astype(np.float16))
    else:
        np.save(path, rows.astype(np.float32))


def _umt(root, name, rows, clips):
    random = np.random.default_rng(0)
    for video in rows:
        for file in ("video_features/{}_rgb.npy", "video_features/{}_opt.npy", "audio_features/{}.npy"):
            save(root / file.format(video), random.integers(9, size=(clips, 4)))
    (root / f"{name}_anno.json").write_text(json.dumps(rows))
    return {"annotations": root / f"{name}_anno.json", "published": root}


def tvsum(root):
    random = np.random.default_rng(0)
    common = {"fps": 25, "frames": "420", "title": "a dog a dog"}
    rows = {
        f"v{n}": common | {"domain": ("VT", "BK")[n % 2], "anno": random.integers(1, 6, (8, 20)).tolist()}
        for n in range(10)
    }
    return _umt(root, "tvsum", rows, 8)


def youtube(root):
    common = {"fps": 25, "frames": 180, "clip": [[0, 100], [50, 148], [100, 180]], "match": [-1, 1, 0]}
    return _umt(root, "youtube", {f"y{n}": common | {"domain": ("dog", "skiing")[n % 2]} for n in range(10)}, 3)


def qvhighlights(root, counts=(40, 8, 6), clips=20, folders=("clip_features/{}.npz", "pann_features/{}.npy")):
    """Each video has two queries. The first shows in the picture; the second, which has two windows, is only heard."""
    random, qid = np.random.default_rng(0), 0
    looks, sounds = random.normal(size=(2, len(SUBJECTS), 16))
    (root / "clip_text_features").mkdir(parents=True)
    for subset, count in zip(("train", "val", "test"), counts, strict=True):
        lines = []
        for number in range(count):
            video, picture, sound = f"{subset}.{number}_0.0", *random.normal(size=(2, clips, 16)) * 0.7
            seen, heard = random.integers(3), 3 + random.integers(3)
            first, length = int(random.integers(clips - 7)), int(random.integers(3, 7))
            for subject, spans in (
                (seen, [(first, first + length)]),
                (heard, [(first // 3, first // 3 + 3), (clips - 7, clips - 3)]),
            ):
                ids = [clip for start, end in spans for clip in range(start, end)]
                if subject == seen:
                    picture[ids] += looks[subject]
                else:
                    sound[ids] += sounds[subject]
                row = {"qid": (qid := qid + 1), "query": SUBJECTS[subject], "duration": 2 * clips, "vid": video}
                if subset != "test":
                    row["relevant_windows"] = [[2 * start, 2 * end] for start, end in spans]
                    row |= {"relevant_clip_ids": ids, "saliency_scores": [[4, 4, 3]] * len(ids)}
                lines.append(json.dumps(row))
                text = {"last_hidden_state": np.tile(looks[subject], (4, 1)), "pooler_output": looks[subject] @ WIDEN}
                np.savez(root / "clip_text_features" / f"qid{qid}.npz", **text)
            for folder, rows in zip(folders, (picture @ WIDEN, sound), strict=True):
                save(root / folder.format(video), rows)
        (root / f"highlight_{subset}_release.jsonl").write_text("\n".join(lines))
    return {"annotations": root, "published": root}


def charades(root):
    for subset in ("train", "test"):
        lines = [f"{subset}{n} 1.5 {3 + n}.2##a dog" for n in range(5)]
        for n in range(5):
            save(root / "clip" / f"{subset}{n}.npz", np.random.default_rng(n).integers(9, size=(6, 512)))
        (root / f"charades_sta_{subset}.txt").write_text("\n".join(lines))
    return {"annotations": root, "published": root}
