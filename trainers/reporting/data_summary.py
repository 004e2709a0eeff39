"""The data set summary that the `check` command prints."""

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from input_pipelines.dataset import Dataset
from input_pipelines.disk.scan import ExampleStats
from input_pipelines.errors import DataIssue, summary
from trainers.reporting import console

_BAR, _SHOWN_OF_A_KIND = 30, 20


def contents(
    dataset: Dataset,
    stats: Mapping[str, Sequence[ExampleStats]],
    balance: Mapping[str, Mapping[str, int]],
) -> str:
    """A table of counts and size histograms. `balance` has each split's count of each class."""
    everything = {x.pixels: x for split in stats.values() for x in split}.values()
    rows = {"images": [len(split) for split in stats.values()]}
    rows["objects"] = [sum(x.objects for x in split) for split in stats.values()]
    names = list(dict.fromkeys(name for counts in balance.values() for name in counts))
    by_count = sorted(names, key=lambda name: -sum(x.get(name, 0) for x in balance.values()))
    shown, hidden = console.ends_of(by_count)
    for name in shown if hidden else names:
        rows[f"  {console.one_line(name)}"] = [x.get(name, 0) for x in balance.values()]
    width = max(map(len, rows))
    lines = [f"{dataset.source} ({dataset.format})"]
    counted = summary(dataset.problems)
    lines += [*(note for note in dataset.notes if note not in counted), *unused(dataset)]
    lines += ["", " " * width + "".join(f"{name:>14}" for name in stats)]
    lines += [name.ljust(width) + "".join(f"{n:>14,}" for n in row) for name, row in rows.items()]
    if hidden:
        lines.append(f"  These are the commonest and the rarest. --json has {hidden:,} more.")
    lines += _histogram("Images by their longer side", [max(x.size) for x in everything])
    lines += _histogram("Objects by their side", [side for x in everything for side in x.sides])
    return "\n".join([*lines, ""])


def unused(dataset: Dataset) -> list[str]:
    """A line for each kind of file that was not read."""
    return [
        f"Unused {kind}: {count:,}, such as {example}." for kind, count, example in dataset.unused
    ]


def _histogram(title: str, pixels: Sequence[int]) -> list[str]:
    if not pixels:
        return []
    powers = np.log2(np.maximum(pixels, 1)).astype(int)
    counts = np.bincount(powers)
    return ["", f"{title}, in pixels"] + [
        f"{2**power:>7} to {2 ** (power + 1) - 1:<6}{count:>10,} "
        + "#" * -(-_BAR * count // counts.max())
        for power, count in enumerate(counts.tolist())
        if power >= powers.min()
    ]


def problems(found: Sequence[DataIssue]) -> str:
    by_kind, lines = collections.defaultdict(list), []
    for problem in found:
        by_kind[problem.kind].append(problem)
    for kind, alike in by_kind.items():
        lines.append(f"{kind}: {len(alike):,}")
        for file, _, detail in alike[:_SHOWN_OF_A_KIND]:
            lines.append(f"  {detail}" if file in detail else f"  {file}: {detail}")
        if len(alike) > _SHOWN_OF_A_KIND:
            lines.append("  --json lists them all.")
    return "\n".join(lines) or "No problems were found."
