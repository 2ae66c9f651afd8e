import pytest

from avfeat.cards import read_pipeline
from avfeat.errors import AvfeatError, UsageError
from avfeat.extraction.inputs import find_videos
from avfeat.extraction.recipe import resolve_recipe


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
