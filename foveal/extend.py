"""What a detector, task or backbone of your own is made from. `examples/` has one of each."""

from configs.base import base_config, section
from input_pipelines.dataset import UNSPLIT, Category, Dataset, numbered, split_named_in
from input_pipelines.disk.files import IMAGE_SUFFIXES, file_digest, find_files
from input_pipelines.disk.images import read as read_image
from input_pipelines.errors import DataError
from input_pipelines.example import Example, Objects
from models.backbones.registry import register_backbone
from models.layers import BatchNorm, Conv, ConvNorm, max_pool, standardise
from trainers.config import rules
from trainers.config.keys import Key
from trainers.config.loading import packaged_config
from trainers.config.settings import Settings
from trainers.distributed.mesh import Hardware
from trainers.methods.detector import Detector
from trainers.task import Task, View
from trainers.visualization.draw_text import read as captioned

__all__ = [
    "IMAGE_SUFFIXES",
    "UNSPLIT",
    "BatchNorm",
    "Category",
    "Conv",
    "ConvNorm",
    "DataError",
    "Dataset",
    "Detector",
    "Example",
    "Hardware",
    "Key",
    "Objects",
    "Settings",
    "Task",
    "View",
    "base_config",
    "captioned",
    "file_digest",
    "find_files",
    "max_pool",
    "numbered",
    "packaged_config",
    "read_image",
    "register_backbone",
    "rules",
    "section",
    "split_named_in",
    "standardise",
]
