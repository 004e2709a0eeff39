"""Reading safetensors files, from disk or from the Hugging Face hub."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from models.errors import ModelError

Arrays = dict[str, np.ndarray]
_FROM_SCRATCH = "To train from scratch, pass --config.model.pretrained=False."
_FILE_NAME = "model.safetensors"


class PublishedWeights(NamedTuple):
    repository: str
    #: From a file's tensors to ours. It raises `KeyError` for a tensor that it does not know.
    convert: Callable[[Arrays], Arrays]
    revision: str | None = None

    def load(self, source: str | bool = True) -> Arrays:
        """Our tensors by name, from the repository or from another `source` of its form."""
        path = fetch(source) if isinstance(source, str) else fetch(self.repository, self.revision)
        try:
            tensors = safetensors.numpy.load_file(path)
        except (safetensors.SafetensorError, TypeError) as error:
            raise ModelError(f"{path} is not a readable safetensors file: {error}") from error
        try:
            return {
                name: np.ascontiguousarray(x, np.float32)
                for name, x in self.convert(tensors).items()
            }
        except KeyError as error:
            raise ModelError(f"{path} is not like {self.repository}: see {error}.") from error


def fetch(source: str, revision: str | None = None) -> Path:
    """The weights file for a file, a folder or a hub name. A cached one needs no network."""
    local = Path(source).expanduser()
    if local.is_dir():
        local /= _FILE_NAME
    if local.is_file():
        return local
    if source.endswith(".safetensors") or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
        raise ModelError(f"model.pretrained: {local} does not exist. {_FROM_SCRATCH}")

    import huggingface_hub  # Slow to import, and most runs never need it.

    cached = huggingface_hub.try_to_load_from_cache(source, _FILE_NAME, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        _require_reachable(huggingface_hub.hf_hub_url(source, _FILE_NAME, revision=revision))
        return Path(huggingface_hub.hf_hub_download(source, _FILE_NAME, revision=revision))
    except Exception as error:  # The hub's client raises the errors of several HTTP libraries.
        raise ModelError(
            f"Could not fetch the weights {source} from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the connection. To work offline, run "
            "the `fetch` command where there is one, or name the backbone and a local file of it: "
            f"--config.model.pretrained=FILE.safetensors. {_FROM_SCRATCH}"
        ) from error


def _require_reachable(url: str) -> None:
    """The download would retry for half a minute before admitting that it is offline."""
    import huggingface_hub

    try:
        huggingface_hub.get_hf_file_metadata(url)
    except huggingface_hub.errors.HfHubHTTPError as error:
        # A hub that answers but is busy is worth the download's own retries.
        if error.response.status_code < 500 and error.response.status_code not in (408, 429):
            raise
