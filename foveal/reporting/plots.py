"""Charts as image files, drawn by matplotlib without pyplot's windows or global state."""

import contextlib
import io
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from trainers.reporting.console import printable

Rows = Sequence[Mapping[str, Any]]
#: x and y of each line, by its label.
Lines = Mapping[str, tuple[Sequence[float], Sequence[float]]]
_MAX_LEGEND, _MAX_TICKS = 20, 40
_STYLE: Any = {
    "text.parse_math": False,  # Names are the user's text.
    "svg.fonttype": "none",  # The browser has fonts for every script.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def series(rows: Rows, key: str) -> tuple[list[float], list[float]]:
    present = [row for row in rows if row.get(key) is not None]
    return [row["step"] for row in present], [row[key] for row in present]


@contextlib.contextmanager
def _drawing(panels: int, file: io.BytesIO, kind: str, height: float = 3.2) -> Iterator[Any]:
    # A notebook's shell names a backend that this environment may lack, and none is needed.
    backend = None if "matplotlib" in sys.modules else os.environ.pop("MPLBACKEND", None)
    import matplotlib  # Half a second, which a run without a report never pays.

    if backend:
        os.environ["MPLBACKEND"] = backend
        with contextlib.suppress(ValueError):
            matplotlib.rcParams["backend"] = backend
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout")
        figure = Figure((4.8 * panels, height), dpi=110, layout="constrained")
        yield figure.subplots(1, panels, squeeze=False)[0]
        figure.savefig(file, format=kind)


def lines(panels: Mapping[str, Lines], kind: str = "svg", x: str = "step", y: str = "") -> bytes:
    """An image file of line charts side by side, one for each title in `panels`."""
    with _drawing(len(panels), file := io.BytesIO(), kind) as row:
        for axes, (title, named) in zip(row, panels.items(), strict=True):
            for xs, ys in named.values():
                axes.plot(xs, ys, marker="." if len(xs) < 30 else "")
            drawn = list(axes.lines)
            axes.set(title=title, xlabel=x, ylabel=y)
            axes.grid(alpha=0.25)
            if y:  # A precision-recall chart, whose axes run from 0 to 1.
                axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
            for line in drawn[10:]:  # matplotlib's ten colours repeat from here.
                line.set_linestyle("--")
            if 1 < len(named) <= _MAX_LEGEND:  # Given explicitly, or `_name` would be left out.
                axes.legend(drawn, [printable(label)[-40:] for label in named])
    return file.getvalue()


def confusion(counts: np.ndarray, names: Sequence[str]) -> bytes:
    """An SVG of the confusion matrix `counts [true, predicted]`, with each row normalised."""
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    with _drawing(1, file := io.BytesIO(), "svg", height=4.2) as (axes,):
        matrix = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        axes.figure.colorbar(matrix)
        axes.set(title="Confusion, as shares of each true class", xlabel="predicted", ylabel="true")
        if len(names) <= _MAX_TICKS:
            short = [printable(name)[:20] for name in names]
            axes.set_xticks(range(len(names)), short, rotation=90)
            axes.set_yticks(range(len(names)), short)
    return file.getvalue()
