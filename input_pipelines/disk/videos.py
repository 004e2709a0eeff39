"""Reading and writing videos a frame at a time. Frames are uint8 RGB `[H, W, 3]`."""

import contextlib
import itertools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from input_pipelines.errors import UnreadableError

SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")
_USUAL_FPS = 25.0
_TICK = Fraction(1, 90_000)  # Of the written time stamps, in seconds.


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


class Frame(NamedTuple):
    pixels: np.ndarray  # Turned as a player shows them.
    seconds: float  # Since the first frame, by its own time stamp.


class VideoReader:
    """Yields the frames once. `declared` is how many the file says that it has, or else 0."""

    def __init__(self, path: Path) -> None:
        import av

        try:
            # FFmpeg would take other names for URLs, and follow a playlist onto the network.
            options = {"protocol_whitelist": "file"}
            self._container = av.open(
                f"file:{path.absolute()}", options=options, metadata_errors="ignore"
            )
            stream = self._container.streams.video[0]
            stream.thread_type = "AUTO"
            self._decoded = self._container.decode(stream)
            self._first = next(self._decoded)
        except (av.FFmpegError, IndexError, StopIteration) as error:
            cause = "is damaged, or is not a video" if path.exists() else "does not exist"
            raise UnreadableError(f"{path} {cause}.", file=path) from error
        fps = float(stream.average_rate or stream.guessed_rate or 0)
        self.fps, self.declared = fps if 0 < fps <= 1000 else _USUAL_FPS, stream.frames
        #: In seconds, or 0 if the file does not say. The container's would include longer sound.
        self.duration = float((stream.duration or 0) * (stream.time_base or 0))
        if not self.duration and len(self._container.streams) == 1:
            self.duration = (self._container.duration or 0) / av.time_base - (self._first.time or 0)
        #: Once all frames are read: whether the file ends before its `duration`, or in damage.
        self.is_cut_short = False

    def __iter__(self) -> Iterator[Frame]:
        import av

        start, seconds, length, count = self._first.time, -1 / self.fps, 0.0, 0
        with contextlib.closing(self._container):
            try:
                for frame in itertools.chain([self._first], self._decoded):
                    stamped = None if None in (start, frame.time) else frame.time - start
                    seconds = (
                        stamped
                        if stamped is not None and stamped > seconds
                        else seconds + 1 / self.fps
                    )
                    length, count = float(frame.duration * (frame.time_base or 0)), count + 1
                    pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                    yield Frame(np.ascontiguousarray(pixels), seconds)
            except av.FFmpegError:
                self.is_cut_short = True
        ends_early = seconds + max(length, 2 / self.fps) < 0.95 * self.duration
        self.is_cut_short |= ends_early and count != self.declared


class VideoWriter:
    """An H.264 file of the first frame's size, which browsers play. It raises `OSError`."""

    def __init__(self, path: Path, fps: float) -> None:
        import av

        path.parent.mkdir(parents=True, exist_ok=True)
        # With the index in front, a browser starts to play before it has the whole file.
        self._container = av.open(f"file:{path.absolute()}", "w", "mp4", {"movflags": "faststart"})
        self._rate = Fraction(fps).limit_denominator(1001)
        self._stream: Any = None
        self._last_tick = -1

    def add(self, pixels: np.ndarray, seconds: float) -> None:
        """Adds a frame that is shown from `seconds` on."""
        import av

        if self._stream is None:
            options = {"preset": "veryfast", "bf": "0"}
            self._stream = self._container.add_stream("libx264", self._rate, options)
            # Browsers play only this pixel format, which needs even sides.
            self._stream.height, self._stream.width = (side + side % 2 for side in pixels.shape[:2])
            self._stream.pix_fmt, self._stream.codec_context.time_base = "yuv420p", _TICK
        # A picture's legend may make it a little taller or shorter than the first.
        page = np.full((self._stream.height, self._stream.width, 3), 255, np.uint8)
        shown = pixels[: page.shape[0], : page.shape[1]]
        page[: shown.shape[0], : shown.shape[1]] = shown
        frame = av.VideoFrame.from_ndarray(page, "rgb24")
        self._last_tick = max(round(seconds / _TICK), self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, _TICK
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with contextlib.closing(self._container):
            if self._stream is not None:
                self._container.mux(self._stream.encode())
