"""Listing folders once, although the reader of every format looks through them."""

import collections
import contextlib
import contextvars
import itertools
import os
from collections.abc import Collection, Iterator
from pathlib import Path

_remembered = contextvars.ContextVar[dict[Path, "Listing"] | None]("listings", default=None)


class Listing:
    """A folder's entries that are not hidden, by name."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._by_suffix = collections.defaultdict[str | None, list[str]](list)  # None: folders.
        self._paths: dict[str, Path] = {}  # Making a `Path` takes longer than listing its file.
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if not (name := entry.name).startswith((".", "__MACOSX")):
                    suffix = name[name.rfind(".") :].lower() if "." in name else ""
                    self._by_suffix[None if _is_folder(entry) else suffix].append(name)

    def entries(self, suffixes: Collection[str]) -> list[tuple[Path, bool]]:
        """The subfolders, and the files of these suffixes, each with whether it is a folder."""
        groups = (names for x, names in self._by_suffix.items() if x is None or x in suffixes)
        wanted, folders = sorted(itertools.chain(*groups)), set(self._by_suffix.get(None, ()))
        self._paths |= {name: self._folder / name for name in wanted if name not in self._paths}
        return [(self._paths[name], name in folders) for name in wanted]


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
