"""Reading and writing videos a frame at a time. Frames are uint8 RGB `[H, W, 3]`."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from input_pipelines.errors import UnreadableError

SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")
_USUAL_FPS = 25.0


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


class VideoReader:
    """Yields the frames once. `declared` is how many the file says that it has, or else 0."""

    def __init__(self, path: Path) -> None:
        # FFmpeg would take other names for URLs or for patterns.
        self._capture = cv2.VideoCapture(f"file:{path.absolute()}", cv2.CAP_FFMPEG)
        self._read, self._frame = self._capture.read()
        if not self._read:
            cause = "is damaged, or is not a video" if path.exists() else "does not exist"
            raise UnreadableError(f"{path} {cause}.", file=path)
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        self.fps = fps if 0 < fps <= 1000 else _USUAL_FPS
        self.declared = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)

    def __iter__(self) -> Iterator[np.ndarray]:
        try:
            while self._read:
                yield cv2.cvtColor(self._frame, cv2.COLOR_BGR2RGB)
                self._read, self._frame = self._capture.read()
        finally:
            self._capture.release()


class VideoWriter:
    """An MPEG-4 file of the first frame's size. Raises OSError if it cannot be made."""

    def __init__(self, path: Path, fps: float) -> None:
        self._path, self._fps = path, fps
        self._writer: cv2.VideoWriter | None = None
        self._size = (0, 0)

    def add(self, frame: np.ndarray) -> None:
        if self._writer is None:
            self._size = (-(-frame.shape[0] // 2) * 2, -(-frame.shape[1] // 2) * 2)
            self._path.parent.mkdir(parents=True, exist_ok=True)
            codec, name = cv2.VideoWriter.fourcc(*"mp4v"), str(self._path.absolute())
            self._writer = cv2.VideoWriter(name, cv2.CAP_FFMPEG, codec, self._fps, self._size[::-1])
            if not self._writer.isOpened():
                raise OSError("the video encoder could not open it")
        # A picture's legend may make it a little taller or shorter than the first.
        page = np.full((*self._size, 3), 255, np.uint8)
        shown = frame[: self._size[0], : self._size[1], ::-1]
        page[: shown.shape[0], : shown.shape[1]] = shown
        self._writer.write(page)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()
