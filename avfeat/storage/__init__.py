"""Where videos and stores are: on a local disk, or in object storage."""

import re
from pathlib import Path

from avfeat.errors import UsageError
from avfeat.files import PathLike, as_path
from avfeat.storage.base import Storage, StorageError
from avfeat.storage.bucket import SCHEMES
from avfeat.storage.local import LocalStorage
from avfeat.storage.url import BucketStorage, Url

__all__ = ["Location", "Storage", "StorageError", "Url", "locate", "storage_at"]
Location = Path | Url
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/]*)/?(.*)", re.DOTALL)


def locate(name: PathLike | Url) -> Location:
    """What a user named, as an absolute path or as a URL in object storage."""
    if isinstance(name, Url):
        return name
    match = _URL.fullmatch(name) if isinstance(name, str) else None
    if match is None:
        return as_path(name)
    scheme, bucket, key = match[1].lower(), match[2], match[3]
    # These messages do not repeat the URL, since it may hold a password or a signature.
    if scheme not in SCHEMES:
        raise UsageError(f"avfeat does not read {scheme}:// URLs. Name a local path, or an s3://, gs:// or az:// URL.")
    if not re.fullmatch(r"[A-Za-z0-9._-]+", bucket):
        raise UsageError(f"Write {scheme}://BUCKET/PATH. Credentials belong in the environment, not in the URL.")
    return Url(scheme, bucket, key.strip("/"))


def storage_at(location: Location) -> Storage:
    return BucketStorage(location) if isinstance(location, Url) else LocalStorage(location)
