"""Random access to ArrayRecord files."""

import dataclasses
import functools
from typing import Any

from input_pipelines.errors import DataError


@functools.lru_cache(maxsize=1024)
def _reader(path: str) -> Any:
    from array_record.python.array_record_module import ArrayRecordReader

    # Without read-ahead, which is wasted on a shuffled order.
    reader = ArrayRecordReader(path, "readahead_buffer_size:0,max_parallelism:0")
    if not reader.ok():
        raise DataError(f"The shard {path} is missing or damaged.", file=path)
    return reader


def count(path: str) -> int:
    return _reader(path).num_records()


@dataclasses.dataclass(frozen=True)
class Place:
    """The location of one record: its shard's path and its index there."""

    path: str
    index: int

    def read(self) -> bytes:
        try:
            return _reader(self.path).read([self.index])[0]
        except (RuntimeError, IndexError) as error:
            message = f"Record {self.index} of the shard {self.path} is damaged."
            raise DataError(message, file=self.path) from error
