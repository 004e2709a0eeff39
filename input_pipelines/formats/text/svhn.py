"""SVHN's full-numbers format."""

from pathlib import Path
from typing import Any

import numpy as np

from input_pipelines.dataset import UNSPLIT, Dataset, split_named_in
from input_pipelines.disk import cache, files
from input_pipelines.errors import DataError
from input_pipelines.formats.text.records import TextRecord, dataset_of


def read(root: Path, extra: bool = False) -> Dataset | None:
    """Reads SVHN. The folder `extra` takes minutes to index, so it is read only on request."""
    splits = {}
    for file in sorted([*root.glob("digitStruct*.mat"), *root.glob("*/digitStruct*.mat")]):
        folder = file.parent.relative_to(root)
        if folder.name != "extra" or extra:
            files.record([file])
            rows = cache.array("svhn", file, transcriptions).tolist()
            records = [TextRecord((folder / x).as_posix(), file.parent / x, y) for x, y in rows]
            splits[split_named_in(folder.name) or folder.name or UNSPLIT] = records
    return dataset_of(root, "SVHN", splits) if splits else None


def transcriptions(file: Path) -> np.ndarray:
    """`[N, 2]` strings: each image's name and its number."""
    import h5py

    def digits(labels: Any) -> str:
        # One digit is stored in place, and several as references. Label 10 is the digit 0.
        values = (mat[x][0, 0] if isinstance(x, h5py.Reference) else x for x in labels[:, 0])
        return "".join(str(int(value) % 10) for value in values)

    try:
        with h5py.File(file) as mat:
            names, boxes = (mat[f"digitStruct/{field}"][:, 0] for field in ("name", "bbox"))
            rows = [
                ("".join(map(chr, mat[name][:, 0])), digits(mat[box]["label"]))
                for name, box in zip(names, boxes, strict=True)
            ]
    except (OSError, KeyError, ValueError, TypeError) as error:
        message = f"{file} is not SVHN's digitStruct in MATLAB 7.3 form: {error}"
        raise DataError(message, file=file) from error
    return np.array(rows, str).reshape(-1, 2)
