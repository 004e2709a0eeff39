"""Videos keep their frames' own times, and are written as browsers need them."""

import av
import numpy as np
import pytest

from input_pipelines.disk import videos
from input_pipelines.errors import DataError


def write(path, times, fps=30):
    writer, rng = videos.VideoWriter(path, fps), np.random.default_rng(0)
    for seconds in times:
        writer.add(rng.integers(256, size=(31, 45, 3), dtype=np.uint8), seconds)
    writer.close()
    return path


def remux(source, target, **options):
    with av.open(source) as old, av.open(target, "w", **options) as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in old.demux():
            if packet.size:
                packet.stream = stream
                new.mux(packet)
    return target


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_variable_rate_keeps_each_frames_time(suffix, tmp_path):
    times = [0, 0.033, 0.067, 0.7, 0.733, 1.7]
    reader = videos.VideoReader(remux(write(tmp_path / "a.mp4", times), tmp_path / f"b{suffix}"))
    assert [frame.seconds for frame in reader] == pytest.approx(times, abs=1e-3)
    assert not reader.is_cut_short


def test_an_odd_rate_and_size_give_a_file_for_browsers(tmp_path):
    file = write(tmp_path / "a.mp4", np.arange(9) / 89.873, 89.873)
    with av.open(file) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 46, 32)
    assert file.read_bytes().index(b"moov") < file.read_bytes().index(b"mdat")
    assert videos.VideoReader(file).fps == pytest.approx(89.873, rel=1e-2)


def test_a_file_that_is_cut_short_says_so(tmp_path):
    file = write(tmp_path / "a.mp4", np.arange(60) / 30)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert 0 < len(list(reader := videos.VideoReader(file))) < 40
    assert reader.is_cut_short


def test_a_phones_video_is_turned_upright(tmp_path):
    file = write(tmp_path / "a.mp4", [0, 0.1])
    stored = next(iter(videos.VideoReader(file))).pixels
    data = file.read_bytes()
    # The track's matrix, for a quarter turn clockwise.
    identity, turned = (
        np.array(x, ">i4").tobytes()
        for x in ([1 << 16, 0, 0, 0, 1 << 16], [0, 1 << 16, 0, -1 << 16, 0])
    )
    place = data.index(identity, data.index(b"tkhd"))
    file.write_bytes(data[:place] + turned + data[place + len(turned) :])
    np.testing.assert_array_equal(next(iter(videos.VideoReader(file))).pixels, np.rot90(stored, -1))


def test_what_is_no_video_is_named(tmp_path):
    (tmp_path / "a.mp4").write_text("?")
    with pytest.raises(DataError, match=r"a\.mp4 is damaged"):
        videos.VideoReader(tmp_path / "a.mp4")
