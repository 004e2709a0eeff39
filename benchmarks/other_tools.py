"""Has other tools' importers load what `convert` and `predict --labels` write.

python -m benchmarks.other_tools --python=PYTHON [--run=WORKDIR ...] FOLDER ...

PYTHON has ultralytics, datumaro, label-studio-sdk and pycocotools. Each FOLDER is converted, and
each run labels the first FOLDER's images. Every tool must find every object, under its class.
"""

import argparse
import collections
import contextlib
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import foveal
from trainers.config.files import load_file
from trainers.config.loading import read_config
from trainers.data_sources import open_data

TOOLS = {
    "coco": ("pycocotools", "datumaro", "label_studio"),
    "yolo": ("ultralytics", "datumaro", "label_studio"),
    "voc": ("datumaro",),
    "dota": ("datumaro",),
}
IMPORTERS = Path(__file__).parent / "peers/importers.py"


def written(folder: Path) -> dict[str, int]:
    """The objects of each class, by Foveal's own reader."""
    dataset = open_data(read_config(load_file("centernet"), {"data.path": str(folder)}))
    records = (record for split in dataset.splits.values() for record in split)
    labels = (label for record in records for label in record.load().objects.labels)
    return collections.Counter(dataset.classes[label].name for label in labels)


def accepted(python: str, title: str, format: str, folder: Path) -> bool:
    expected, verdicts = written(folder), []
    rows = (row for file in folder.glob("labels/*/*.txt") for row in file.read_text().splitlines())
    has_yolo_polygons = any(len(row.split()) > 5 for row in rows)
    for tool in TOOLS[format]:
        if has_yolo_polygons and tool != "ultralytics":  # The others import only YOLO's boxes.
            continue
        command = [python, str(IMPORTERS), tool, format, str(folder)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder.parent)
        last = (done.stderr if done.returncode else done.stdout).strip().splitlines()[-1]
        verdicts.append(not done.returncode and json.loads(last) == expected)
        outcome = (
            f"finds all {sum(expected.values()):,} objects" if verdicts[-1] else f"FAILS: {last}"
        )
        print(f"{title} as {format}: {tool} {outcome}", flush=True)
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True)
    parser.add_argument("--run", action="append", default=[], metavar="WORKDIR")
    parser.add_argument("--formats", default=",".join(TOOLS))
    parser.add_argument("folders", nargs="+", metavar="FOLDER")
    options, verdicts = parser.parse_args(), []
    for format in options.formats.split(","):
        for source in (*options.folders, *options.run):
            with tempfile.TemporaryDirectory() as scratch:
                output = Path(scratch, "set")
                with contextlib.redirect_stdout(io.StringIO()):
                    if source in options.run:
                        foveal.predict(source, options.folders[0], output, labels=format)
                    else:
                        foveal.convert(source, output, format=format)
                verdicts.append(accepted(options.python, Path(source).name, format, output))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
