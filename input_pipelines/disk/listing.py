"""Listing folders once, although the reader of every format looks through them."""

import collections
import contextlib
import contextvars
import functools
import itertools
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from input_pipelines.disk import outputs

P = ParamSpec("P")
T = TypeVar("T")
#: As the `suffixes` to list: every file.
ANY_SUFFIX = ("*",)
_remembered = contextvars.ContextVar[dict[Any, Any] | None]("listings", default=None)


class Listing:
    """A folder's entries by name, without those that are hidden or are Foveal's own results."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._by_suffix = collections.defaultdict[str | None, list[str]](list)  # None: folders.
        self._paths: dict[str, Path] = {}  # Making a `Path` takes longer than listing its file.
        is_folder: dict[str, bool] = {}
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            is_folder = {entry.name: _is_folder(entry) for entry in entries}
        #: The names of Foveal's results in the folder, and of its pre-labels.
        self.results, self.prelabels = outputs.among(folder, is_folder)
        for name in is_folder:
            if not name.startswith((".", "__MACOSX")) and name not in self.results:
                suffix = name[name.rfind(".") :].lower() if "." in name else ""
                self._by_suffix[None if is_folder[name] else suffix].append(name)

    def hide(self, folders: Collection[str]) -> None:
        self._by_suffix[None] = [name for name in self._by_suffix[None] if name not in folders]

    def entries(self, suffixes: Collection[str], nested: bool = False) -> list[tuple[Path, bool]]:
        """The subfolders, and the files of these suffixes, each with whether it is a folder.

        Pre-labels are data only where the user names their folder, and not if it is `nested`.
        """
        kinds = self._by_suffix.keys() if "*" in suffixes else {None, *suffixes}
        groups = (names for kind, names in self._by_suffix.items() if kind in kinds)
        wanted, folders = sorted(itertools.chain(*groups)), set(self._by_suffix.get(None, ()))
        if nested and self.prelabels:
            wanted = [name for name in wanted if name not in self.prelabels]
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


def memoised(function: Callable[P, T]) -> Callable[P, T]:
    """For a function of a folder's content, whose results then last for a `remembered` block."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if (known := _remembered.get()) is None:
            return function(*args, **kwargs)
        if (key := (function, args)) not in known:
            known[key] = function(*args, **kwargs)
        return known[key]

    return wrapper


@memoised
def of(folder: Path) -> Listing:
    return Listing(folder)


def own_outputs(root: Path) -> tuple[list[Path], list[Path]]:
    """What listing leaves out under `root`: Foveal's results, and its folders of pre-labels."""
    results, prelabels, seen, waiting = [], [], set(), [root]
    while waiting:
        folder = waiting.pop()
        if (real := os.path.realpath(folder)) not in seen:
            seen.add(real)
            listed, nested = of(folder), folder != root
            results += [folder / name for name in listed.results]
            if nested and listed.prelabels:
                prelabels.append(folder)
            waiting += [path for path, _ in listed.entries((), nested)]
    return sorted(results), sorted(prelabels)
