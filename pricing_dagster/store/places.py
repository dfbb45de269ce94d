"""The same few things done to a store's files, whether it is on disk or in a bucket."""

from pathlib import Path

from pricing_dagster.store import bucket
from pricing_dagster.store.files import remove_file, write_file


def listed(folder: str) -> dict[str, float]:
    """The name of each file directly in a folder, and when it was written, in seconds since 1970."""
    if bucket.is_remote(folder):
        return bucket.listed(folder)
    return {file.name: file.stat().st_mtime for file in Path(folder).iterdir() if file.is_file()}


def read(uri: str) -> bytes:
    return bucket.download([uri])[0] if bucket.is_remote(uri) else Path(uri).read_bytes()


def write(uri: str, content: bytes) -> None:
    if bucket.is_remote(uri):
        folder, _, name = uri.rpartition("/")
        bucket.upload(folder, {name: content})
    else:
        write_file(Path(uri), content)


def remove(uris: list[str]) -> None:
    if uris and bucket.is_remote(uris[0]):
        bucket.remove(uris)
    else:
        for uri in uris:
            remove_file(Path(uri))
