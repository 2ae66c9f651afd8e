"""Real Ray, on loopback."""

import subprocess
import sys
import time
from contextlib import suppress

import psutil

import avfeat
from benchmarks.kills import QUICK_FLUSH, survivors
from tests.helpers import AVFEAT, assert_same_store, distinct_copies, watched

LOOPBACK = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": "a" * 64,
}
TWO_NODES = """
import sys
from ray.cluster_utils import Cluster
from avfeat.extraction.ray_session import without_usage_server
node = dict(num_cpus=1, object_store_memory=100 << 20, node_ip_address="127.0.0.1")
with without_usage_server():
    cluster = Cluster(initialize_head=True, head_node_args=node | dict(include_dashboard=False))
cluster.add_node(**node)
print("ADDRESS", cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def parents_of_decoders(ancestor):
    found = set()
    for child in ancestor.children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # Ray starts helpers that last only a moment.
            if "avfeat.extraction.decoding" in child.cmdline():
                found.add(child.parent())
    return found - {None}


def test_local_ray_listens_on_loopback_only_and_leaves_nothing(tmp_path, footage, toys, clean_store):
    process = psutil.Popen(
        [*AVFEAT, "extract", footage, "-o", tmp_path / "s", "--features", toys, "--ray", "local"], env=watched(tmp_path)
    )
    children, addresses = set(), set()
    while process.poll() is None:
        try:
            children |= set(process.children(recursive=True))
        except psutil.NoSuchProcess:
            break
        pids = {child.pid for child in children} | {process.pid}
        own = [each for each in psutil.net_connections() if each.pid in pids]
        addresses |= {end.ip.removeprefix("::ffff:") for each in own for end in (each.laddr, each.raddr) if end}
        time.sleep(0.2)
    assert process.wait() == 0
    assert addresses == {"127.0.0.1"}
    assert set((tmp_path / "log").read_text().splitlines()) == {"started"}
    assert survivors(children) == []
    assert_same_store(avfeat.open_store(tmp_path / "s"), clean_store)


def test_a_worker_killed_on_a_two_node_cluster_loses_nothing(tmp_path, footage, toys):
    env = watched(tmp_path) | LOOPBACK | {"AVFEAT_CACHE_GB": "0"}
    folder = distinct_copies(footage, tmp_path / "many", 20)
    with psutil.Popen(
        [sys.executable, "-c", TWO_NODES], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
    ) as cluster:
        address = next(line.split()[1] for line in cluster.stdout if line.startswith("ADDRESS"))
        job = subprocess.Popen(
            [*QUICK_FLUSH, "extract", folder, "-o", tmp_path / "s", "--features", toys, "--ray", address], env=env
        )
        actors = set()
        while job.poll() is None and (len(actors) < 2 or not list(tmp_path.glob("s/shards/[!.]*"))):
            actors = parents_of_decoders(cluster)
            time.sleep(0.02)
        assert job.poll() is None
        actors.pop().kill()
        assert job.wait(240) == 0
    local = avfeat.extract(folder, tmp_path / "local", features=toys).path
    assert_same_store(avfeat.open_store(tmp_path / "s"), avfeat.open_store(local))
