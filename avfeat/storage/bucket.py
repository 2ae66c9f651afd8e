"""Requests to S3, Google Cloud Storage and Azure, through obstore, which retries outages and pages through listings."""

import errno
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple

from avfeat.errors import AvfeatError
from avfeat.storage.base import StorageError

SCHEMES = ("s3", "gs", "az")
_LARGE_UPLOAD_BYTES = 8 << 20  # Up to this size, obstore's usual limit of 30 s per request is enough.
_ATTEMPTS = 3


class ObjectStat(NamedTuple):
    """The fields of `os.stat_result` that an object has, and its version."""

    st_size: int
    st_mtime_ns: int
    etag: str

    @property
    def st_ctime_ns(self) -> int:
        return self.st_mtime_ns


class Bucket(NamedTuple):
    scheme: str
    name: str

    def stat(self, key: str) -> ObjectStat:
        with self._request("read", key) as client:
            return _stat(client.head(key))

    def get(self, key: str, start: int = 0, end: int | None = None, etag: str | None = None) -> bytes:
        """With `etag`, it fails if the object has been replaced."""
        options: dict[str, Any] = {}
        if end is not None:
            options["range"] = (start, end)
        if etag:
            options["if_match"] = f'"{etag}"'
        with self._request("read", key) as client:
            return bytes(client.get(key, options=options).bytes())

    def list(self, folder: str) -> Iterator[tuple[str, ObjectStat]]:
        """Every object below `folder`, at any depth."""
        with self._request("list", folder) as client:
            for page in client.list(folder or None, chunk_size=1000):
                for found in page:
                    # Consoles mark a folder with an empty object, whose final slash obstore takes off.
                    if found["size"] or (found["path"] != folder and "." in found["path"].rpartition("/")[2]):
                        yield found["path"], _stat(found)

    def put(self, key: str, data: bytes | memoryview) -> None:
        # In one request: a killed multipart upload would leave parts that no listing shows and compaction cannot erase.
        with self._request("write", key, patient=len(data) > _LARGE_UPLOAD_BYTES) as client:
            client.put(key, bytes(data), use_multipart=False)

    def put_if_absent(self, key: str, data: bytes) -> bool:
        """False if the object exists, perhaps from an attempt whose answer was lost, or if another put is under way."""
        with self._request("write", key) as client:
            from obstore.exceptions import AlreadyExistsError

            with suppress(AlreadyExistsError):  # status 412 or 409
                _repeating(lambda: client.put(key, data, mode="create"))
                return True
        return False

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._request("delete", key) as client:
            _repeating(lambda: client.delete(key))

    @contextmanager
    def _request(self, verb: str, key: str, patient: bool = False) -> Iterator[Any]:
        """A service's own message may quote keys and signatures, so none is passed on, not even as a cause."""
        url = f"{self.scheme}://{self.name}/{key}"
        try:
            yield _client(self, patient, os.getpid())
        except AvfeatError:
            raise
        except ImportError:
            raise StorageError(f"{url} is in object storage. Run `pip install 'avfeat[cloud]'`.") from None
        except Exception as error:
            kind, message = type(error).__name__, str(error)
            if kind in ("FileNotFoundError", "NotFoundError") and "NoSuchBucket" not in message:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from None
            raise StorageError(f"Cannot {verb} {url}: {_explain(kind, message)}.") from None


def _repeating(request: Callable[[], object]) -> None:
    """obstore does not repeat a conditional put or a delete that timed out. For a store's files that is safe."""
    from obstore.exceptions import GenericError

    for _ in range(_ATTEMPTS - 1):
        with suppress(GenericError):
            request()
            return
    request()


def _explain(kind: str, message: str) -> str:
    status = re.search(r"status code: (\d{3})", message)
    code = status[1] if status else ""
    if "NoSuchBucket" in message:
        return "there is no such bucket. Check its name"
    if kind in ("PermissionDeniedError", "UnauthenticatedError") or code in ("401", "403"):
        return "access was denied. Check your credentials and the bucket's permissions"
    if kind == "ProfileNotFound":
        return "there is no AWS profile of the name that AWS_PROFILE gives"
    if kind in ("InvalidPathError", "ValueError") and (odd := re.search(r'Path "(.*?)"', message)):
        return f"the name {odd[1]!r} has `//`, a part of only dots, or a control character. Rename that object"
    if kind == "PreconditionError":
        return "it was replaced while it was being read. Run again"
    if "redirect" in message.lower():
        return "the bucket is in another region. Set AWS_REGION"
    if code:
        return f"the service answered with status {code}. Run again later"
    if "HTTP error" in message:
        return "the service did not answer. Check the network and the endpoint, and run again"
    return f"the request failed ({kind}). Check the name, the endpoint and your credentials"


def _stat(found: Mapping[str, Any]) -> ObjectStat:
    """Services give times in whole seconds. The ETag fills the nanoseconds, so that any new content changes them."""
    etag = (found["e_tag"] or "").strip('"')
    mtime_ns = int(found["last_modified"].timestamp()) * 10**9 + zlib.crc32(etag.encode()) % 10**9
    return ObjectStat(found["size"], mtime_ns, etag)


@cache
def _client(bucket: Bucket, patient: bool, pid: int) -> Any:
    """`pid` gives a forked process its own connections."""
    from obstore.store import from_url

    settings = _s3_settings() if bucket.scheme == "s3" else {}
    options: Any = {"allow_http": settings.get("endpoint", "").startswith("http://")} if settings else {}
    if patient:
        options["timeout"] = timedelta(minutes=15)
    return from_url(f"{bucket.scheme}://{bucket.name}", client_options=options, **settings)


def _s3_settings() -> dict[str, Any]:
    """The credentials, region and endpoint that the AWS command line would use. obstore alone reads no profiles."""
    import boto3
    from obstore.auth.boto3 import Boto3CredentialProvider

    session = boto3.Session()
    settings: dict[str, Any] = {"region": os.environ.get("AWS_REGION") or session.region_name or "us-east-1"}
    if os.environ.get("AWS_SKIP_SIGNATURE", "").lower() == "true":
        return settings | {"skip_signature": True} | _endpoint(session)
    if session.get_credentials() is None:
        raise StorageError(
            "No AWS credentials were found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; "
            "for a public bucket, set AWS_SKIP_SIGNATURE=true."
        )
    # boto3 renews temporary credentials at least 10 minutes before they expire.
    provider = Boto3CredentialProvider(session, ttl=timedelta(minutes=9))
    return settings | {"credential_provider": provider} | _endpoint(session)


def _endpoint(session: Any) -> dict[str, str]:
    """The endpoint that the environment or the profile names, if the service is not Amazon's."""
    from botocore import UNSIGNED
    from botocore.config import Config

    endpoint = session.client("s3", config=Config(signature_version=UNSIGNED)).meta.endpoint_url
    return {} if endpoint.endswith(".amazonaws.com") else {"endpoint": endpoint}
