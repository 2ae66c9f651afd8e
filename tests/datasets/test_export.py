import json
import subprocess
import sys
from dataclasses import replace

import duckdb
import msgspec
import numpy as np
import pytest

import avfeat
from avfeat import store as stored
from avfeat.store import writer
from tests.datasets import published
from tests.helpers import cli, spec, video, write_store, write_video

LIGHTHOUSE_FILES = {
    "tvsum": "tvsum_train_release.jsonl",
    "youtube": "youtube_highlight_val_release.jsonl",
    "qvhighlights": "highlight_val_release.jsonl",
    "charades": "charades_test_release.jsonl",
}


def prepared(root, name):
    sizes = {"counts": (2, 2, 1)} if name == "qvhighlights" else {}
    arguments = getattr(published, name)(root / "in", **sizes)
    return avfeat.open_store(avfeat.prepare(name, root / "store", **arguments).path)


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def names_in(folder):
    return [path.name for path in folder.iterdir()]


def small_store(path, names):
    return write_store(path, [video(name, {"picture": np.full((3, 4), n, "f")}) for n, name in enumerate(names)])


@pytest.mark.parametrize("name", LIGHTHOUSE_FILES)
def test_lighthouse_finds_what_its_loader_opens(tmp_path, name):
    """The folders are those of its training/config.py, and the files and keys those of its training/dataset.py."""
    store, out = prepared(tmp_path, name), tmp_path / "out"
    advice = " ".join(avfeat.export(store.path, out, layout="lighthouse").advice)
    row = rows_of(out / LIGHTHOUSE_FILES[name])[0]
    if "--feature i3d_clip" in advice:
        parts = [np.load(out / "i3d" / f"{row['vid']}_{kind}.npy") for kind in ("rgb", "opt")]
    else:
        folders = ["clip", "slowfast"] if "--feature clip_slowfast" in advice else ["clip"]
        parts = [np.load(out / folder / f"{row['vid']}.npz")["features"] for folder in folders]
    width = sum(part.shape[1] for part in parts)
    assert "--feature clip." in advice or f"v_feat_dim to {width + 2}" in advice
    assert "v_feat_dirs" not in advice
    assert (out / "pann" / f"{row['vid']}.npy").exists() == (name == "qvhighlights")
    if name in ("tvsum", "youtube"):
        tokens = np.load(out / "clip_text" / f"{row['qid']}.npz")["token" if name == "tvsum" else "last_hidden_state"]
        assert np.shape(row["label"]) == (len(parts[0]), 20 if name == "tvsum" else 1)
        assert (tokens.shape[1], row["domain"]) == (512, store.dataset.videos[row["vid"]].topic)
    else:
        assert np.load(out / "clip_text" / f"qid{row['qid']}.npz")["last_hidden_state"].ndim == 2
        assert 0 <= row["relevant_windows"][0][0] < row["relevant_windows"][0][1] <= row["duration"]
    if name == "qvhighlights":
        assert rows_of(out / LIGHTHOUSE_FILES[name]) == rows_of(tmp_path / "in" / LIGHTHOUSE_FILES[name])


def test_umt_finds_two_picture_folders_for_qvhighlights(tmp_path):
    store, out = prepared(tmp_path, "qvhighlights"), tmp_path / "out"
    assert "['clip_features_1', 'clip_features_2']" in avfeat.export(store.path, out, layout="umt").advice[0]
    halves = [np.load(out / f"clip_features_{half}" / "val.0_0.0.npz")["features"] for half in (1, 2)]
    np.testing.assert_array_equal(np.hstack(halves), store["val.0_0.0"].features["clip"])


def test_umt_finds_tvsums_titles_as_open_clip_encodes_them(tmp_path):
    import open_clip
    import torch

    from avfeat.backbones.catalog import backbone_card
    from avfeat.backbones.weights import cached_path

    avfeat.export(prepared(tmp_path, "tvsum").path, tmp_path / "out", layout="umt")
    text, states = np.load(tmp_path / "out" / "query_features" / "v0.npz"), []
    model = open_clip.create_model("ViT-B-32-quickgelu", str(cached_path(backbone_card("clip")))).eval()
    model.ln_final.register_forward_hook(lambda module, inputs, output: states.append(output))
    with torch.no_grad():
        embedding = model.encode_text(open_clip.tokenize(["a dog a dog"]))[0]
    np.testing.assert_allclose(text["pooler_output"], embedding, atol=1e-3)
    np.testing.assert_allclose(text["token"], states[0][0, :6], atol=2e-3)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        *((name, "lighthouse") for name in LIGHTHOUSE_FILES),
        ("tvsum", "umt"),
        ("youtube", "umt"),
        ("qvhighlights", "moment-detr"),
    ],
)
def test_an_export_imports_as_the_same_dataset(tmp_path, name, layout):
    first, out = prepared(tmp_path, name), tmp_path / "out"
    avfeat.export(first.path, out, layout=layout)
    back = avfeat.open_store(avfeat.prepare(name, tmp_path / "back", annotations=out, published=out).path)
    assert back.dataset.split() == first.dataset.split()
    for each, labels in first.dataset.videos.items():
        other = back.dataset.videos[each]
        assert (other.target, other.queries, other.title) == (labels.target, labels.queries, labels.title)
        np.testing.assert_allclose(back[each].times, first[each].times)
        for feature, rows in back[each].features.items():
            np.testing.assert_array_equal(rows, first[each].features[feature])


def test_queries_are_encoded_only_with_the_stores_own_weights(tmp_path):
    labels = prepared(tmp_path, "qvhighlights").path / "dataset.json"
    path = write_store(
        tmp_path / "s",
        [video(each, {"clip": np.ones((20, 512), "f")}) for each in json.loads(labels.read_text())["videos"]],
    )
    (path / "dataset.json").write_bytes(labels.read_bytes())
    result = cli("export", path, "--layout", "moment-detr", "-o", tmp_path / "out")
    assert (result.exit_code, "made with other weights" in result.stderr) == (1, True)


def test_a_name_of_255_bytes_is_shortened_and_listed(tmp_path):
    names = ["犬" * 83 + "ab.mp4", "犬" * 83 + "ac.mp4", "z.mp4"]
    result = avfeat.export(small_store(tmp_path / "s", names), tmp_path / "out", layout="moment-detr")
    files = json.loads((result.path / "avfeat-shortened-names.json").read_text("utf-8"))
    assert [np.load(result.path / files[name][0])["features"][0, 0] for name in names[:2]] == [0, 1]
    assert (result.path / "picture_features" / "z.mp4.npz").exists()


def test_a_killed_export_shows_no_features_and_the_next_finishes_it(tmp_path):
    store, out = small_store(tmp_path / "s", "abc"), tmp_path / "out"
    script = (
        "import avfeat, numpy, os, sys\n"
        "save = numpy.savez\n"
        "numpy.savez = lambda path, **arrays: os._exit(9) if path.name == 'c.npz' else save(path, **arrays)\n"
        "avfeat.export(*sys.argv[1:], layout='moment-detr')"
    )
    assert subprocess.run([sys.executable, "-c", script, store, out]).returncode == 9
    assert [name for name in names_in(out) if not name.startswith(".")] == ["AVFEAT-EXPORT-UNFINISHED.txt"]
    avfeat.export(store, out, layout="moment-detr")
    assert (sorted(names_in(out)), len(names_in(out / "picture_features"))) == (
        ["avfeat-export.json", "picture_features"],
        3,
    )


def test_export_carries_on_past_a_video_that_lacks_a_feature(tmp_path):
    store = small_store(tmp_path / "s", "ab")
    write_store(store, [video("b", {"other": np.ones((3, 2), "f")}, revision=2)])
    result = cli("export", store, "--layout", "moment-detr", "-o", tmp_path / "out")
    assert (result.exit_code, "a: it has no other features" in result.stderr) == (3, True)
    assert names_in(tmp_path / "out" / "other_features") == ["b.npz"]


@pytest.fixture
def with_tracks(tmp_path):
    """`b.mp4` has lost its file, says nothing and lacks `sound`."""
    random, Event, Events = np.random.default_rng(0), stored.Event, stored.Events
    (tmp_path / "a.mp4").touch()
    a = replace(
        video("день/a.mp4", {"picture": random.random((3, 4), "f"), "sound": random.random((3, 2), "f")}),
        own_tracks={
            "words": Events([Event(0.5, 1, "Hello", score=0.75), Event(1, 2.25, "there.", "end")], {"language": "en"}),
            "shots": Events([Event(0, 6, label="start")]),
            "flow": stored.Rows(np.array([[0, 0.5], [0.5, 1]]), random.random((2, 3), "f")),
        },
    )
    b = replace(video("b.mp4", {"picture": random.random((2, 4), "f")}), own_tracks={"words": Events()})
    specs = {"picture": spec("picture", 4), "sound": spec("sound", 2, "sound")}
    for name, width, kind in (("words", 0, "events"), ("shots", 0, "events"), ("flow", 3, "rows")):
        specs[name] = msgspec.structs.replace(spec(name, width), kind=kind)
    writer.claim(tmp_path / "s", specs, {}, False)
    with writer.Writer(tmp_path / "s", specs) as shards:
        for each, file in ((a, "a.mp4"), (b, "b.mp4")):
            source = stored.Source(str(tmp_path / file), 0, 0, file)
            shards.add(replace(each, entry=msgspec.structs.replace(each.entry, source=source)))
    return avfeat.open_store(tmp_path / "s")


@pytest.mark.parametrize("group_bytes", [1, 1 << 20])
def test_duckdb_reads_the_stores_values_and_a_missing_file_is_named(tmp_path, monkeypatch, with_tracks, group_bytes):
    def table(name, columns="*"):
        return duckdb.read_parquet(str(tmp_path / "out" / f"{name}.parquet")).order("ALL").select(columns).fetchall()

    monkeypatch.setattr("avfeat.datasets.parquet._ROW_GROUP_BYTES", group_bytes)
    result = cli("export", with_tracks.path, "--layout", "parquet", "-o", tmp_path / "out")
    assert (result.exit_code, "have changed: b.mp4" in result.stderr) == (3, True)
    expected = [
        (
            each.id,
            n,
            start,
            end,
            each.features["picture"][n].tolist(),
            each.features["sound"][n].tolist() if each.id != "b.mp4" else None,
        )
        for each in with_tracks.values()
        for n, (start, end) in enumerate(each.times)
    ]
    assert table("clips", 'video, number, start, "end", picture, sound') == expected
    assert table("words") == [
        ("день/a.mp4", 0, 0.5, 1, "Hello", "", 0.75),
        ("день/a.mp4", 1, 1, 2.25, "there.", "end", 1),
    ]
    assert table("shots", 'start, "end", label') == [(0, 6, "start")]
    assert table("flow", "vector") == [(row,) for row in with_tracks["день/a.mp4"].tracks["flow"].vectors.tolist()]
    assert table("videos", "video, seconds, len(tracks)") == [("b.mp4", 4, 2), ("день/a.mp4", 6, 5)]
    assert json.loads(table("videos", "facts")[1][0])["words"] == {"language": "en"}


def test_a_changed_file_and_the_tables_left_from_another_export_are_named(tmp_path, toys):
    store = avfeat.extract(write_video(tmp_path / "a.mp4", 2), tmp_path / "store", features=f"{toys},shots").path
    first = avfeat.export(store, tmp_path / "out", layout="parquet")
    write_video(tmp_path / "a.mp4", 3)
    second = avfeat.export(store, tmp_path / "out", layout="parquet", features="colours")
    assert (first.missing, first.advice, second.missing) == ([], [], ["a.mp4"])
    assert second.advice == ["Left from before, and no part of this export: shots.parquet."]


def test_transcripts_are_written_beside_where_players_look(tmp_path, with_tracks):
    assert avfeat.export(with_tracks.path, tmp_path / "out", layout="srt").videos == 1
    assert (tmp_path / "out" / "день" / "a.srt").read_text().split("\n")[:3] == [
        "1",
        "00:00:00,500 --> 00:00:02,250",
        "Hello there.",
    ]
