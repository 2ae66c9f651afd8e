import itertools
import os
import pickle
import tempfile
import traceback
import uuid
from pathlib import Path

import numpy as np
import pytest

import avfeat
from avfeat.errors import UsageError
from avfeat.media.footage import Footage
from avfeat.storage import StorageError, locate, storage_at
from avfeat.store.sources import SourceError, check_source, fetched, fingerprint
from tests.helpers import MIDPOINT, assert_same_store, cli, number_of, sample, video, write_store, write_video
from tests.s3 import SECRET, serving

pytest.importorskip("obstore")
pytest.importorskip("moto")


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with serving() as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in server.environment(tmp_path_factory.mktemp("aws")).items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def bucket(s3):
    s3.fault, s3.faults = lambda method, path: None, []
    s3.client().create_bucket(Bucket=(name := uuid.uuid4().hex))
    return name


def upload(s3, bucket, folder):
    client = s3.client()
    for file in folder.rglob("*.mp4"):
        client.put_object(Bucket=bucket, Key=f"in/{file.relative_to(folder).as_posix()}", Body=file.read_bytes())
    return f"s3://{bucket}/in"


def contents(s3, bucket, prefix):
    client = s3.client()
    keys = [found["Key"] for found in client.list_objects_v2(Bucket=bucket, Prefix=prefix)["Contents"]]
    return b"".join(key.encode() + client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys)


def test_shards_from_a_bucket_to_a_bucket_equal_a_local_run_through_outages(s3, bucket, footage, toys, clean_store):
    inputs, store, count = upload(s3, bucket, footage), f"s3://{bucket}/store", itertools.count()
    lost_answers = {"root": 1, "mp4": 1}

    def fault(method, path):
        kind = path.rpartition(".")[2]
        if (method, kind) in (("PUT", "root"), ("GET", "mp4")) and lost_answers.pop(kind, None):
            return "timeout"
        return "503" if next(count) % 15 == 0 else None

    s3.fault = fault
    results = [avfeat.extract(inputs, store, features=toys, shard=part) for part in ("0/2", "1/2")]
    assert (sum(len(result.done) for result in results), s3.faults.count("timeout")) == (6, 2)
    assert s3.faults.count("503") > 5
    s3.fault = lambda method, path: None
    assert_same_store(pickle.loads(pickle.dumps(avfeat.open_store(store))), clean_store)
    assert len(avfeat.extract(inputs, store, features=toys).skipped) == 6

    s3.client().delete_object(Bucket=bucket, Key="in/a/2.mp4")
    assert avfeat.sync(store, inputs, features=toys, yes=True).removed == ["a/2.mp4"]
    assert (cli("store", "compact", store).exit_code, avfeat.info(store, verify=True).problems) == (0, [])
    stored = contents(s3, bucket, "store/")
    assert [text in stored for text in (b"a/0.mp4", b"a/2.mp4", SECRET.encode())] == [True, False, False]


def test_ray_from_a_bucket_to_a_bucket_equals_a_local_run(s3, bucket, footage, toys, clean_store):
    pytest.importorskip("ray")
    inputs, count = upload(s3, bucket, footage), itertools.count()
    s3.fault = lambda method, path: "503" if next(count) % 15 == 0 else None
    assert len(avfeat.extract(inputs, f"s3://{bucket}/store", features=toys, ray="local").done) == 6
    s3.fault = lambda method, path: None
    assert_same_store(avfeat.open_store(f"s3://{bucket}/store"), clean_store)


def test_a_manifest_in_a_bucket_names_objects_and_copies_are_recognised(
    tmp_path, s3, bucket, footage, toys, clean_store
):
    upload(s3, bucket, footage / "a")
    rows = f"id,path\nfirst,in/0.mp4\ncopy,s3://{bucket}/in/0.mp4\nsecond,in/2.mp4\ngone,in/9.mp4\n"
    s3.client().put_object(Bucket=bucket, Key="list.csv", Body=rows.encode())
    result = avfeat.extract(f"s3://{bucket}/list.csv", tmp_path / "s", features=toys)
    assert (len(result.done), result.reused, [failure.id for failure in result.failed]) == (3, ["copy"], ["gone"])
    with avfeat.Extractor(toys, cache=False) as extractor:
        in_memory = extractor(f"s3://{bucket}/in/0.mp4")
    for found in (in_memory, avfeat.open_store(tmp_path / "s")["copy"]):
        assert found.source == f"s3://{bucket}/in/0.mp4"
        np.testing.assert_allclose(found.features["colours"], clean_store["a/0.mp4"].features["colours"], atol=1e-5)


def test_stores_merge_to_and_from_a_bucket(tmp_path, bucket, clean_store):
    avfeat.merge(clean_store.path, f"s3://{bucket}")
    assert_same_store(avfeat.open_store(avfeat.merge(f"s3://{bucket}/", tmp_path / "back").path), clean_store)


def test_a_conflict_is_retried_and_a_service_that_ignores_conditions_is_refused(s3, bucket):
    videos, conflicts = [video("x", {"a": np.ones((1, 2), "f")})], ["409", None, "409"]
    s3.fault = lambda method, path: conflicts.pop() if conflicts and (method, path[-5:]) == ("PUT", ".root") else None
    s3.client().put_object(Bucket=bucket, Key="s/")  # as a console's "Create folder" does
    assert (list(avfeat.open_store(write_store(locate(f"s3://{bucket}/s"), videos))), conflicts) == (["x"], [])
    s3.fault = lambda method, path: "unconditional"
    with pytest.raises(StorageError, match="ignores conditional writes"):
        write_store(locate(f"s3://{bucket}/t"), videos)


def test_the_first_conditional_put_wins_and_listings_have_every_page(s3, bucket, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "3")
    storage, names = storage_at(locate(f"s3://{bucket}/a")), ["é 日本 100%d+#?.mp4", "%41", *map(str, range(8))]
    for name in names:
        storage.put_if_absent(f"b/{name}", b"first")
        storage.put_if_absent(f"b/{name}", b"the second")
    storage.put("b2/other", b"")
    s3.requests.clear()
    assert (storage.list("b"), len(s3.requests)) == (dict.fromkeys(names, 5), 4)
    for name in names:
        assert s3.client().get_object(Bucket=bucket, Key=f"a/b/{name}")["Body"].read() == b"first"


def test_a_large_video_is_read_by_range_and_a_small_one_through_scratch_space(tmp_path, s3, bucket, monkeypatch):
    file = write_video(tmp_path / "videos" / "x.mp4")
    url = locate(upload(s3, bucket, file.parent)) / "x.mp4"
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with fetched(url) as (readable, source):
        assert (isinstance(readable, Path), readable.read_bytes()) == (True, file.read_bytes())
    assert (readable.exists(), source.path, source.sha256) == (False, str(url), fingerprint(file).sha256)
    monkeypatch.setattr("avfeat.extraction.hashing.SCRATCH_BYTES", 100)
    monkeypatch.setattr("avfeat.storage.url._BLOCK_BYTES", 1000)
    monkeypatch.setattr("avfeat.extraction.hashing.fetched", None)
    decoded, rows = sample(url, MIDPOINT)
    assert (decoded.source, [number_of(row[0]) for row in rows]) == (source, [24, 74])
    with Footage(url) as footage:
        assert number_of(np.asarray(footage.still(2.0, 64))) == 50


def test_an_object_replaced_within_the_same_second_is_noticed(s3, bucket):
    client, url = s3.client(), locate(f"s3://{bucket}/x.mp4")
    client.put_object(Bucket=bucket, Key="x.mp4", Body=b"one")
    source, opened = fingerprint(url), url.open()
    client.put_object(Bucket=bucket, Key="x.mp4", Body=b"two")
    with pytest.raises(SourceError, match="has changed"):
        check_source(source)
    with pytest.raises(StorageError, match="replaced"):
        opened.read(1)
    client.delete_object(Bucket=bucket, Key="x.mp4")
    with pytest.raises(SourceError, match="is missing"):
        check_source(source)


def test_a_refusal_is_not_taken_for_damage_and_names_no_credentials(s3, bucket):
    store = write_store(locate(f"s3://{bucket}/s"), [video("x", {"a": np.ones((1, 2), "f")})])
    s3.fault = lambda method, path: "403" if method == "GET" and path.endswith(".h5") else None
    with pytest.raises(StorageError, match="access was denied") as refused:
        avfeat.info(store, verify=True)
    assert "AKIA" not in "".join(traceback.format_exception(refused.value))
    assert "x" in avfeat.open_store(store)
    with pytest.raises(StorageError, match="no such bucket"):
        avfeat.open_store("s3://mistyped/s")


@pytest.mark.parametrize("url", ["https://127.0.0.1/x.mp4?key=hunter2", "s3://me:hunter2@bucket/x.mp4", "s3:///x"])
def test_other_urls_are_refused_without_being_repeated(url):
    with pytest.raises(UsageError) as refused:
        locate(url)
    assert "hunter2" not in str(refused.value)


def test_a_url_is_not_made_a_local_folder_where_only_a_path_will_do(tmp_path, clean_store, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("export", clean_store.path, "--layout", "moment-detr", "-o", "s3://bucket/export")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
