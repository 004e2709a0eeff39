"""What a loss, optimizer, backbone, detector or task of your own is made from: see `examples/`."""

from input_pipelines.dataset import UNSPLIT, Category, Dataset, numbered, split_named_in
from input_pipelines.disk.files import IMAGE_SUFFIXES, file_digest, find_files
from input_pipelines.disk.images import read as read_image
from input_pipelines.errors import DataError
from input_pipelines.example import Example, Objects
from models.backbones.registry import register_backbone
from models.layers import BatchNorm, Conv, ConvNorm, max_pool, standardise
from trainers.config import rules
from trainers.config.config import Config as Settings
from trainers.config.files import base_config, packaged_config
from trainers.config.keys import Key
from trainers.distributed.hardware import Hardware
from trainers.methods.centernet import CenterNet
from trainers.methods.classification import ImageClassifier
from trainers.methods.detector import Detector
from trainers.methods.detr import DETR
from trainers.methods.fcis import FCIS
from trainers.methods.ggcnn import GraspCNN
from trainers.methods.mask_detr import MaskDETR
from trainers.methods.see import SEE
from trainers.methods.segmentation import Segmenter
from trainers.optim.optimizers import register_optimizer
from trainers.task import Task, View
from trainers.visualization.draw_text import read as captioned

__all__ = [
    "DETR",
    "FCIS",
    "IMAGE_SUFFIXES",
    "SEE",
    "UNSPLIT",
    "BatchNorm",
    "Category",
    "CenterNet",
    "Conv",
    "ConvNorm",
    "DataError",
    "Dataset",
    "Detector",
    "Example",
    "GraspCNN",
    "Hardware",
    "ImageClassifier",
    "Key",
    "MaskDETR",
    "Objects",
    "Segmenter",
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
    "register_optimizer",
    "rules",
    "split_named_in",
    "standardise",
]
