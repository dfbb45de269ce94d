"""Files and folders that appear whole or not at all."""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from pricing_dagster.core.errors import StoreError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to make a file or folder at, which then takes the place of `path`. An existing folder is kept."""
    draft = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        try:
            draft.replace(path)
        except OSError:
            if not (draft.is_dir() and path.is_dir()):  # another process made the folder first
                raise
    except OSError as error:
        raise StoreError(
            f"Could not write {path}: {error.strerror or error}. Check the free space and permissions."
        ) from None
    finally:
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        elif draft.exists():
            draft.unlink()


def write_file(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def remove_file(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(f"Could not remove {path}: {error.strerror or error}. Check its permissions.") from None


def write_folder(path: Path, files: dict[str, bytes], outdated: Iterable[str] = ()) -> None:
    """A new folder appears with all its files. In one that exists, each file is replaced and others are left.

    The `outdated` go first, so that they never stand beside what takes their place.
    """
    for name in outdated:
        remove_file(path / name)
    with nullcontext(path) if path.exists() else replacing(path) as folder:
        for name, content in files.items():
            write_file(folder / name, content)
