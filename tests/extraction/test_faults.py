"""Kills, crashes, hangs, a full disk, several writers, and the network."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import avfeat
from avfeat.extraction import decoders
from benchmarks.kills import QUICK_FLUSH, interrupt
from tests.helpers import AVFEAT, assert_same_store, distinct_copies, run, watched, write_toys


@pytest.fixture(scope="module")
def many(tmp_path_factory, footage, toys):
    folder = tmp_path_factory.mktemp("many")
    distinct_copies(footage, folder, 30)
    return folder, avfeat.open_store(avfeat.extract(folder, tmp_path_factory.mktemp("clean"), features=toys).path)


def test_after_signals_the_same_command_finishes_the_job(tmp_path, many, toys):
    arguments = ["extract", str(many[0]), "-o", str(tmp_path / "s"), "--features", toys]

    def stored():
        return len(avfeat.open_store(tmp_path / "s")) if (tmp_path / "s" / "store.json").exists() else 0

    held = 0
    for number, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)):
        assert interrupt([*QUICK_FLUSH, *arguments], number, lambda before=held: stored() > before) == (status, [])
        assert held < (held := stored()) < 180
    assert run(*arguments).stdout.startswith(f"{180 - held} done, {held} skipped, 0 failed")
    assert_same_store(avfeat.open_store(tmp_path / "s"), many[1])


def test_shards_run_at_once_with_a_cold_graph_cache_and_resume_under_another_count(tmp_path, many, toys):
    command = [*AVFEAT, "extract", many[0], "-o", tmp_path / "s", "--features", toys]
    env = os.environ | {"AVFEAT_CACHE": str(tmp_path / "cache")}
    running = [subprocess.Popen([*command, "--shard", f"{index}/3"], env=env) for index in (0, 1)]
    assert [process.wait() for process in running] == [0, 0]
    held = len(avfeat.open_store(tmp_path / "s"))
    assert 90 < held < 150
    assert (
        sum(len(avfeat.extract(many[0], tmp_path / "s", features=toys, shard=f"{i}/2").done) for i in (0, 1))
        == 180 - held
    )
    assert_same_store(avfeat.open_store(tmp_path / "s"), many[1])


@pytest.mark.parametrize(("fault", "cause"), [("os.abort()", "crashed"), ("time.sleep(999)", "hung")])
def test_a_faulty_decoder_costs_one_video(tmp_path, footage, toys, monkeypatch, fault, cause):
    script = (
        "import os, time; from avfeat.extraction import decoding as d; real = d.decode\n"
        f"d.decode = lambda request, send: {fault} if request.path.name == '0.mp4' else real(request, send); d.serve()"
    )
    monkeypatch.setattr(decoders, "COMMAND", [sys.executable, "-c", script])
    monkeypatch.setattr(decoders, "HANG_SECONDS", 5)
    monkeypatch.setattr("avfeat.extraction.producer.usable_cores", lambda: 1)
    result = avfeat.extract(footage, tmp_path / "s", features=toys)
    assert (len(result.done), [failure.id for failure in result.failed]) == (5, ["a/0.mp4"])
    assert cause in result.failed[0].cause


def test_a_full_disk_is_named_and_keeps_what_was_written(tmp_path, footage, toys, clean_store, monkeypatch):
    avfeat.extract(footage, tmp_path / "s", features=toys, shard="0/2")
    held = list(avfeat.open_store(tmp_path / "s"))

    def half_write(path, data):
        with path.open("wb") as file:
            file.write(data[:99])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", half_write)
        with pytest.raises(avfeat.AvfeatError, match="No space left"):
            avfeat.extract(footage, tmp_path / "s", features=toys)
    assert list(avfeat.open_store(tmp_path / "s")) == held
    assert len(list((tmp_path / "s" / "shards").iterdir())) == 1
    avfeat.extract(footage, tmp_path / "s", features=toys)
    assert_same_store(avfeat.open_store(tmp_path / "s"), clean_store)


def test_a_graph_cut_short_is_made_again(tmp_path, footage, clean_store, monkeypatch):
    monkeypatch.setenv("AVFEAT_CACHE", str(tmp_path / "cache"))
    avfeat.weights(features := write_toys(tmp_path / "toys"))
    for graph in (tmp_path / "cache" / "graphs").iterdir():
        os.truncate(graph, graph.stat().st_size // 2)
    assert run("extract", footage, "-o", tmp_path / "s", "--features", features).returncode == 0
    assert_same_store(avfeat.open_store(tmp_path / "s"), clean_store)


def test_no_process_touches_the_network_once_weights_are_cached(tmp_path, footage, toys):
    avfeat.weights("clip")
    env = watched(tmp_path)
    assert run("weights", toys, env=env | {"AVFEAT_CACHE": str(tmp_path / "cold")}).returncode == 0
    assert run("score", footage, "--prompt", "a dog", "-o", tmp_path / "s.jsonl", env=env).returncode == 0
    lines = (tmp_path / "log").read_text().splitlines()
    assert set(lines) == {"started"}
    assert len(lines) >= 3  # so a decoder was watched too
    assert not (tmp_path / "intel").exists()
