import json
from pathlib import PurePosixPath, PureWindowsPath

import pytest

from avfeat.cards import read_pipeline
from avfeat.errors import AvfeatError, UsageError
from avfeat.extraction.inputs import Group, assign_ids, common_parent, find_inputs, find_videos, parts_of
from avfeat.extraction.ray_session import session_parent
from avfeat.extraction.recipe import resolve_recipe
from avfeat.extraction.shards import Shard, take_shard
from avfeat.storage import locate


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_ids_are_paths_and_litter_and_loops_are_passed_over(tmp_path):
    names = ["X.MOV", "a/x.mp4", "b/x.mp4", "é 日本 1.5%d:x.mkv"]
    touch(tmp_path, *names, "._x.mp4", ".Trash/y.mp4", "__MACOSX/a/x.mp4", "notes.txt")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert sorted(find_videos([tmp_path])) == names


def test_clashing_inputs_take_ids_from_their_common_parent(tmp_path):
    touch(tmp_path, "day1/cam/x.mp4", "day2/cam/x.mp4", "other/y.mp4")
    found = find_videos(
        [tmp_path / "day1/cam", tmp_path / "day2/cam/x.mp4", tmp_path / "other", tmp_path / "other/y.mp4"]
    )
    assert list(found) == ["day1/cam/x.mp4", "day2/cam/x.mp4", "y.mp4"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_lists_as_people_save_them(tmp_path, encoding):
    touch(tmp_path, "a/café one.mp4", "a/two.mp4", "b/three.mp4")
    text = f'# today\r\n"a\\café one.mp4"\r\n\r\n  {tmp_path}/a/two.mp4 \r\nb\r\ngone.mp4\r\n'
    (tmp_path / "list.txt").write_bytes(text.encode(encoding))
    assert list(find_videos([tmp_path / "list.txt"])) == ["a/café one.mp4", "a/two.mp4", "b/three.mp4", "gone.mp4"]


def test_other_files_are_counted_and_dangling_links_are_kept_to_fail(tmp_path):
    touch(tmp_path, "a.insv", "b.360", "c.braw", "d.BRAW", "podcast.mp3", "README", ".DS_Store")
    (tmp_path / "archive").symlink_to("/absent/drive")
    found = find_inputs([tmp_path])
    assert (list(found.files), found.passed_over) == (["a.insv", "archive", "b.360"], {".braw": 2, ".mp3": 1, "": 1})
    assert "podcast.mp3" in find_videos([tmp_path], sound_files=True)
    assert list(find_videos([tmp_path / "archive"])) == ["archive"]


def test_inputs_on_different_drives_take_ids_from_the_drive():
    files = [PureWindowsPath(drive, "cam/x.mp4") for drive in ("C:/", "D:/", "//nas/share")]
    files += [PurePosixPath("/cam/x.mp4"), locate("s3://bucket/cam/x.mp4")]
    groups = [Group(parts_of(file.parent), [parts_of(file)]) for file in files]
    ids = ["C/cam/x.mp4", "D/cam/x.mp4", "nas/share/cam/x.mp4", "cam/x.mp4", "bucket/cam/x.mp4"]
    assert list(assign_ids(groups)) == ids
    listed = [parts_of(file) for file in files[:2]]
    assert list(assign_ids([Group(common_parent(listed), listed)])) == ids[:2]


@pytest.mark.parametrize("kind", ["csv", "semicolons.csv", "jsonl", "parquet"])
def test_a_manifest_chooses_the_ids(tmp_path, kind):
    touch(tmp_path, "a/день, 1.mp4", "b.mp4")
    rows = [{"id": "007", "path": "a/день, 1.mp4"}, {"id": "x/y", "path": "b.mp4"}, {"id": "3", "path": "s3://b/k.mp4"}]
    manifest = tmp_path / f"m.{kind}"
    if kind == "parquet":
        pyarrow = pytest.importorskip("pyarrow")
        pytest.importorskip("pyarrow.parquet").write_table(pyarrow.Table.from_pylist(rows), manifest)
    elif kind == "jsonl":
        manifest.write_text("\n".join(json.dumps(row | {"note": 1}).replace('"3"', "3") for row in rows))
        manifest.write_text(manifest.read_text().replace('"id"', '"ID"', 1))
    elif kind == "csv":
        manifest.write_text("id,path\n" + "".join(f'{row["id"]},"{row["path"]}"\n' for row in rows), "utf-8")
    else:
        manifest.write_text("Path;ID\r\n" + "".join(f"{row['path']};{row['id']}\r\n" for row in rows), "utf-8-sig")
    expected = {"007": tmp_path / "a/день, 1.mp4", "x/y": tmp_path / "b.mp4", "3": locate("s3://b/k.mp4")}
    assert find_videos([manifest]) == expected
    parts = [find_inputs([manifest], shard=Shard(index, 5)).files for index in range(5)]
    assert parts == [take_shard(expected, f"{index}/5") for index in range(5)]
    assert sum(map(len, parts)) == 3


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,y.mp4", "is given to"),
        ("../b,y.mp4", "cannot name a file"),
        (",y.mp4", "id is empty"),
        ("b,ftp://h/y", "ftp"),
        ('b,"y.mp4\nc,z.mp4', "quote is left open"),
        ('b,"y.mp4\nc,5" nail.mp4\nd,z.mp4', "quote is left open"),
    ],
)
def test_a_bad_row_of_a_manifest_is_named(tmp_path, row, cause):
    (tmp_path / "m.csv").write_text(f"id,path\na,x.mp4\n{row}\n")
    with pytest.raises(AvfeatError, match=f"line 3: .*{cause}"):
        find_videos([tmp_path / "m.csv"])


def test_a_table_without_the_usual_columns_is_not_misread(tmp_path):
    pandas = pytest.importorskip("pandas")
    touch(tmp_path, "a, b.mp4", "c.mp4")
    (tmp_path / "m.csv").write_text("a, b.mp4\nc.mp4\n")
    assert list(find_videos([tmp_path / "m.csv"])) == ["a, b.mp4", "c.mp4"]
    for text in ("video_id,video_path\n1,c.mp4\n", "id\n1\n"):
        (tmp_path / "m.csv").write_text(text)
        with pytest.raises(AvfeatError, match="no `path` column"):
            find_videos([tmp_path / "m.csv"])
    table = pandas.DataFrame({"path": ["a, b.mp4", "c.mp4"]}, pandas.RangeIndex(101, 103, name="id"))
    table.to_parquet(tmp_path / "m.parquet")
    with pytest.raises(AvfeatError, match="index=True"):
        find_videos([tmp_path / "m.parquet"])
    table.to_parquet(tmp_path / "m.parquet", index=True)
    assert list(find_videos([tmp_path / "m.parquet"])) == ["101", "102"]


def test_rays_sockets_get_a_short_path_and_the_users_folder_is_respected(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    monkeypatch.setattr("tempfile.tempdir", "/var/folders/zz/zyxvpxvq6csfxvn_n0000000000000/T")
    assert session_parent() == "/tmp"
    monkeypatch.setenv("RAY_TMPDIR", "/var/tmp")
    assert session_parent() == "/var/tmp"
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path / ("long" * 10)))
    with pytest.raises(AvfeatError, match="too long"):
        session_parent()


def test_nothing_to_read_is_an_error(tmp_path):
    with pytest.raises(AvfeatError, match="No videos"):
        find_videos([tmp_path])
    with pytest.raises(AvfeatError, match="does not exist"):
        find_videos([tmp_path / "typo"])


def test_a_flag_beats_the_pipeline_file(tmp_path):
    (file := tmp_path / "job.toml").write_text(
        '\ufefffeatures = "panns, clip"\r\nclip_seconds = 4\r\n[weights]\r\npanns = "p.pth"\r\n'
    )
    recipe = resolve_recipe(file)
    assert (list(recipe.cards), recipe.clip_seconds, recipe.given_weights) == (
        ["panns", "clip"],
        4,
        {"panns": tmp_path / "p.pth"},
    )
    recipe = resolve_recipe(file, features="clip", clip_seconds=1)
    assert (list(recipe.cards), recipe.clips) == (["clip"], "1 s")


def test_bad_settings_are_named(tmp_path):
    (file := tmp_path / "job.toml").write_text("clip_second = 4")
    with pytest.raises(AvfeatError, match="clip_second"):
        read_pipeline(file)
    for options in (
        {"features": "clap"},
        {"clip_seconds": 0},
        {"clip_seconds": float("nan")},
        {"weights": {"panns": "x"}},
    ):
        with pytest.raises(UsageError):
            resolve_recipe(**options)
