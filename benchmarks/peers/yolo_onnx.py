"""Writes YOLO26n, with random weights, as ONNX files to time. It runs in ultralytics' environment.

python benchmarks/peers/yolo_onnx.py FOLDER
"""

import os
import sys
from pathlib import Path

os.environ["YOLO_OFFLINE"] = "true"

import torch
from ultralytics.nn.tasks import DetectionModel

model = DetectionModel("yolo26n.yaml", verbose=False).eval().fuse(verbose=False)
head = model.model[-1]
head.export, head.format = True, "onnx"
for side in (320, 640):
    path = Path(sys.argv[1], f"yolo26n_{side}.onnx")
    torch.onnx.export(model, (torch.zeros(1, 3, side, side),), path, dynamo=False, opset_version=17)
