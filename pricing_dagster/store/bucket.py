"""Files on S3-compatible storage. The address and the keys come from the standard AWS_* variables."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from pricing_dagster.core.errors import OutageError, SettingsError, StoreError, require_extra

_AT_ONCE = 8


def is_remote(uri: str) -> bool:
    return uri.startswith("s3://")


def outage(doing: str, reason: str) -> OutageError:
    return OutageError(
        f"Could not {doing}: the object store failed or refused ({reason}). Check that it is up, that the bucket in "
        "deployment.yaml exists, and the AWS_* variables. A server without TLS needs AWS_ALLOW_HTTP=true."
    )


@cache
def _client(process: int) -> Any:
    """One for each process, as a forked worker must not share its parent's connections."""
    require_extra("boto3", "store")
    import boto3

    return boto3.client("s3")


def _place(uri: str) -> dict[str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


@contextmanager
def _requests(doing: str) -> Iterator[Any]:
    client = _client(os.getpid())
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield client
    except client.exceptions.NoSuchKey:
        raise FileNotFoundError("a file is not in the bucket") from None
    except ClientError as error:
        raise outage(doing, error.response["Error"]["Code"]) from None
    except BotoCoreError as error:
        raise outage(doing, type(error).__name__) from None


def download(uris: Sequence[str]) -> list[bytes]:
    with _requests(f"read {uris[0]}") as client, ThreadPoolExecutor(_AT_ONCE) as threads:
        return list(threads.map(lambda uri: client.get_object(**_place(uri))["Body"].read(), uris))


def upload(folder: str, files: Mapping[str, bytes]) -> None:
    with _requests(f"write {folder}") as client:
        for name, content in files.items():
            client.put_object(**_place(f"{folder}/{name}"), Body=content)


def listed(folder: str) -> dict[str, float]:
    place = _place(f"{folder}/")
    with _requests(f"list {folder}") as client:
        pages = client.get_paginator("list_objects_v2").paginate(
            Bucket=place["Bucket"], Prefix=place["Key"], Delimiter="/"
        )
        files = (file for page in pages for file in page.get("Contents", ()))
        return {file["Key"].removeprefix(place["Key"]): file["LastModified"].timestamp() for file in files}


def remove(uris: Sequence[str]) -> None:
    """A file that is absent already is no error."""
    with _requests("remove files") as client, ThreadPoolExecutor(_AT_ONCE) as threads:
        list(threads.map(lambda uri: client.delete_object(**_place(uri)), uris))


def _create(uri: str, content: bytes) -> bool:
    """Write a file only if it is absent, and say whether it was."""
    with _requests(f"write {uri}") as client:
        try:
            client.put_object(**_place(uri), Body=content, IfNoneMatch="*")
        except client.exceptions.ClientError as error:
            if error.response["Error"]["Code"] not in ("PreconditionFailed", "ConditionalRequestConflict"):
                raise
            return False
    return True


def require_conditional_writes(root: str) -> None:
    """A Delta commit is a file made only if it is absent. A server that ignores the condition loses commits."""
    if all(_create(f"{root}/conditional-write-check", b"") for _ in range(2)):
        raise StoreError(
            f"The server of {root} overwrites a file when told to write it only if it is absent, so runs could destroy "
            "each other's records. Use one that honours If-None-Match."
        )


def require_own(root: str, book: str | None, *, claim: bool = False) -> None:
    """A store belongs to the first book that writes to it. Another would be priced with the first one's models."""
    if claim and book:
        _create(f"{root}/book.txt", book.encode())
    try:
        owner = download([f"{root}/book.txt"])[0].decode()
    except FileNotFoundError:
        return
    if book not in (None, owner):
        raise SettingsError(
            f"deployment.yaml: {root} is the store of {owner!r}, and this book is {book!r}. Give each book its own. "
            f"If it is one book with a new name, delete {root}/book.txt."
        )
