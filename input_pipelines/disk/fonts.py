"""The fonts that matplotlib ships."""

import functools
import importlib.util
from pathlib import Path

from PIL import ImageFont

from input_pipelines.errors import DataError

_FAMILIES = ("DejaVuSans", "DejaVuSansMono", "DejaVuSerif")
_OTHERS = ("STIXGeneral", "STIXGeneralBol", "STIXGeneralItalic", "STIXGeneralBolIta")
# TeX's fonts have other glyphs at the code points of punctuation.
_TEX = ("cmss10", "cmr10", "cmb10", "cmtt10", "cmti10")


@functools.cache
def _folder() -> Path:
    """matplotlib's font folder, found without the half second that importing it takes."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec is not None
    return Path(str(spec.origin)).parent / "mpl-data/fonts/ttf"


@functools.cache
def shipped() -> tuple[Path, ...]:
    styled = [file for name in _FAMILIES for file in sorted(_folder().glob(f"{name}-*.ttf"))]
    return (*(_folder() / f"{name}.ttf" for name in (*_FAMILIES, *_OTHERS, *_TEX)), *styled)


@functools.lru_cache(maxsize=1024)
def load(file: Path, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


def for_captions(size: int) -> ImageFont.FreeTypeFont:
    return load(shipped()[0], size)


@functools.cache
def characters(file: Path) -> frozenset[str]:
    """The characters that the font `file` can draw."""
    from fontTools import ttLib

    try:
        with ttLib.TTFont(file, lazy=True, fontNumber=0) as font:
            drawn = set(map(chr, font.getBestCmap() or ()))
    except (OSError, ttLib.TTLibError) as error:
        raise DataError(f"{file} is not a readable font: {error}.", file=file) from error
    return frozenset(c for c in drawn if file.stem not in _TEX or (c.isascii() and c.isalnum()))
