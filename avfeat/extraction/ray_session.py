"""Connecting to a Ray cluster, or starting a private one on this machine."""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from avfeat.engines.devices import usable_cores
from avfeat.errors import AvfeatError

# A socket's path may have 103 bytes on macOS. Ray adds /session_DATE_TIME_PID/sockets/plasma_store to our own folder.
_LONGEST_PARENT_BYTES = 103 - len("/12345678/session_2026-01-01_00-00-00_000000_1234567/sockets/plasma_store.1")


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Yields the ray module."""
    if not find_spec("ray"):
        raise AvfeatError("--ray needs the extra: run `pip install '.[ray]'` in avfeat's folder.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    options: dict[str, Any] = {"address": address, "log_to_driver": False, "logging_level": "ERROR"}
    with ExitStack() as stack:
        if address == "local":
            # Ray reads these when imported: listen on loopback only, and admit only this run's own processes.
            os.environ.update(
                RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex()
            )
            folder = tempfile.TemporaryDirectory(prefix="", dir=session_parent(), ignore_cleanup_errors=True)
            options |= {"include_dashboard": False, "num_cpus": usable_cores(), "object_store_memory": 128 << 20}
            options |= {"_node_ip_address": "127.0.0.1", "_temp_dir": stack.enter_context(folder)}
        import ray

        if not ray.is_initialized():
            try:
                with without_usage_server():
                    ray.init(**options)
            except (OSError, ValueError, RuntimeError) as error:
                raise AvfeatError(f"Cannot reach Ray at {address}: {error}") from error
            stack.callback(ray.shutdown)
        yield ray


def session_parent() -> str:
    """Where a private Ray keeps its sockets and logs: in $RAY_TMPDIR, or in a temporary folder with a short path."""
    chosen = os.environ.get("RAY_TMPDIR")
    folder = os.path.abspath(chosen or tempfile.gettempdir())  # noqa: PTH100
    if sys.platform != "win32" and len(os.fsencode(folder)) > _LONGEST_PARENT_BYTES:
        if chosen:
            raise AvfeatError(
                f"RAY_TMPDIR ({chosen}) is too long for Ray's sockets. Keep it within {_LONGEST_PARENT_BYTES} bytes."
            )
        return "/tmp"
    os.makedirs(folder, exist_ok=True)  # noqa: PTH103
    return folder


@contextmanager
def without_usage_server() -> Iterator[None]:
    """Keep a new Ray head from starting its API server, which avfeat does not use.

    Even with the dashboard and usage reports off, that process asks cloud providers' metadata services where it is
    running. Ray has no setting that stops it, so the method that starts it is set aside for the moment.
    """
    from ray._private.node import Node

    start_api_server = Node.start_api_server
    Node.start_api_server = lambda self, **options: None
    try:
        yield
    finally:
        Node.start_api_server = start_api_server
