"""The process behind `TensorBoardMirror`. It catches up at each line on its standard input."""

import itertools
import json
import os
import sys

import cv2
import numpy as np
from etils import epath


def main(parent: int, folder: epath.Path, metrics: epath.Path, pictures: epath.Path) -> None:
    from clu.metric_writers import SummaryWriter  # Here, so that importing this file stays cheap.

    if os.getppid() != parent:  # The trainer died; its restart starts a writer of its own.
        return
    for old in folder.glob("events.out.tfevents.*"):
        old.unlink()
    writer, written = SummaryWriter(str(folder)), 0
    for _ in itertools.chain(["at the start"], sys.stdin):
        lines = metrics.read_bytes().split(b"\n")[:-1]
        for row in map(json.loads, lines[written:]):
            step = row.pop("step")
            writer.write_scalars(step, {key: x for key, x in row.items() if x is not None})
            if (picture := pictures / f"step_{step}.png").exists():
                data = np.frombuffer(picture.read_bytes(), np.uint8)
                image = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)
                writer.write_images(step, {"input_target_prediction": np.asarray(image)[None]})
        written = len(lines)
        writer.flush()
    writer.close()


if __name__ == "__main__":
    main(int(sys.argv[1]), *map(epath.Path, sys.argv[2:]))
