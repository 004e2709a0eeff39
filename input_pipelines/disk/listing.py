"""Listing folders once, although the reader of every format looks through them."""

import contextlib
import contextvars
import os
from collections.abc import Collection, Iterator
from pathlib import Path

_remembered = contextvars.ContextVar[dict[Path, "Listing"] | None]("listings", default=None)


class Listing:
    """A folder's entries that are not hidden, by name."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._names = folder, list[tuple[str, str | None]]()
        self._paths: dict[str, Path] = {}  # Making a `Path` takes longer than listing its file.
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if not (name := entry.name).startswith((".", "__MACOSX")):
                    suffix = name[name.rfind(".") :].lower() if "." in name else ""
                    self._names.append((name, None if _is_folder(entry) else suffix))
        self._names.sort()

    def entries(self, suffixes: Collection[str]) -> list[tuple[Path, bool]]:
        """The subfolders, and the files of these suffixes, each with whether it is a folder."""
        wanted = [(name, x is None) for name, x in self._names if x is None or x in suffixes]
        self._paths |= {name: self._folder / name for name, _ in wanted if name not in self._paths}
        return [(self._paths[name], is_folder) for name, is_folder in wanted]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # Such as a loop of links.
        return False


@contextlib.contextmanager
def remembered() -> Iterator[None]:
    """In the block, `of` reads each folder only once."""
    known = _remembered.get()
    token = _remembered.set({} if known is None else known)
    try:
        yield
    finally:
        _remembered.reset(token)


def of(folder: Path) -> Listing:
    if (known := _remembered.get()) is None:
        return Listing(folder)
    return known.get(folder) or known.setdefault(folder, Listing(folder))
