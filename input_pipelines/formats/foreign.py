"""Label formats that Foveal knows by sight and does not read, each with the export to choose."""

import collections
import re
from pathlib import Path

from input_pipelines.disk import files
from input_pipelines.errors import DataError

_TO_COCO = "Export it as COCO JSON."
_TO_LIST = "Write one image's path, a tab and its text on each line of a text file."
_JSON, _TABLE = (".json", ".jsonl", ".ndjson", ".manifest", ".geojson"), (".csv", ".tsv")
_NUMBER = r"[-+.\de]+"
# The format, its files' suffixes, what their first kilobytes hold, and the advice.
_KNOWN = (
    ("Supervisely's format", _JSON, r'"classTitle"|"geometryType"', _TO_COCO),
    ("Ultralytics' NDJSON", _JSON, r'"type"\s*:\s*"dataset"', "Export it as YOLO's text files."),
    ("ODVG", _JSON, r'"(detection|grounding)"\s*:\s*\{\s*"(instances|caption)"', _TO_COCO),
    ("a list of texts in JSON lines", (".jsonl", ".txt"), r'\A\W*\{"file_?name".*"text"', _TO_LIST),
    ("Labelbox's export", _JSON, r'"data_row"|"Labeled Data"', "Convert it to COCO JSON."),
    ("V7 Darwin's JSON", _JSON, r'"schema_ref"|"slot_names"', _TO_COCO),
    ("Datumaro's format", _JSON, r'"dm_format_version"|"categories"\s*:\s*\{', _TO_COCO),
    ("Create ML's JSON", _JSON, r'"label"[^{}]*"coordinates"\s*:\s*\{|"imagefilename"', _TO_COCO),
    ("VoTT's JSON", _JSON, r'"asset"\s*:\s*\{|"securityToken"', "Export it as Pascal VOC."),
    ("Scalabel's JSON, as in BDD100K", _JSON, r'"(box|poly)2d"', "Convert it to COCO JSON."),
    ("ISAT's JSON", _JSON, r'"description"\s*:\s*"ISAT"', _TO_COCO),
    ("a project of VIA 3", _JSON, r'"vid_list"', "Foveal reads the JSON of VIA 1 and 2."),
    ("a CVAT backup", _JSON, r'"tags"[\s\S]*"shapes"[\s\S]*"frame"',
        "Export the data set as CVAT for images."),
    ("a SageMaker manifest", _JSON, r'"source-ref"', "Convert it to COCO JSON."),
    ("GeoJSON", _JSON, r'"type"\s*:\s*"Feature', "Export a PNG mask for each image."),
    ("Cityscapes' polygons", _JSON, r'"imgHeight"', "Add the labelIds PNGs."),
    ("VIA's CSV", _TABLE, "region_shape_attributes", "Export the annotations as JSON."),
    ("Label Studio's CSV", _TABLE, r"annotation_id.*lead_time.*\n.*original_width",
        "Export it as COCO or as YOLO."),
    ("a table of run lengths, as on Kaggle", _TABLE,
        r"(?i)\A.*(encoded_?pixels|\brle)|,\"?(\d+ \d+ ){8}", "Decode it to a PNG mask per image."),
    ("a list for text detection, as PaddleOCR has", (".txt",),
        r'\t\[\s*\{.*"(transcription|points)"',
        "Foveal reads cropped text. In PPOCRLabel, choose Export Recognition Result."),
    ("PaddleOCR's list with several images per text", (".txt",), r'(?m)^\["[^\t\n]*"\]\t',
        _TO_LIST),
    ("WIDER Face's format", (".txt",), r"\A\S+\.\w+\s+\d+\s*\n(-?\d+ ){3}\d+\s", _TO_COCO),
    ("ICDAR's format for text detection", (".txt",), r"\A\W*(-?\d+, ?){8}[^\d\s-]",
        "Foveal reads cropped text, listed with what it says."),
    ("KITTI's format", (".txt",), rf"\A[A-Za-z]\S*( {_NUMBER}){{14,15}}\s*(\n|\Z)", _TO_COCO),
    ("MOT's format", (".txt",), rf"\A\d+,-?\d+(,{_NUMBER}){{7,8}}\s", _TO_COCO),
    ("YOLO's format for Keras", (".txt",), r"\A\S+ (\d+,){4}\d+\s",
        "Export it as YOLO's text files."),
    ("TFRecord", (".tfrecord", ".record"), "image/object", "Export it as COCO JSON."),
    ("an LMDB database", (".mdb",), "", "Write its images as files, with a list of their texts."),
)  # fmt: skip
_UNREAD_IMAGES = (".heic", ".heif", ".dcm", ".nii", ".exr", ".svs", ".dng", ".cr2", ".nef", ".jxl")
_BRUSH_LABELS = re.compile(r"task-\d+-annotation-\d+-by-")
_PER_FOLDER, _MOST = 3, 300


def refusal_of(file: Path) -> DataError | None:
    """The error for a file in one of the known formats, or else None."""
    if _BRUSH_LABELS.match(file.name):
        message = f"{file} is one of Label Studio's brush labels, whose names tell no image."
        advice = "Export them as COCO, or save each as masks/CLASS/IMAGE.png."
        return DataError(f"{message} {advice}", file=file)
    possible = [x for x in _KNOWN if file.suffix.lower() in x[1]]
    head = files.head(file).decode(errors="replace") if possible and file.is_file() else None
    for name, _, sign, advice in possible:
        if head is not None and re.search(sign, head):
            return DataError(f"{file} is {name}, which Foveal does not read. {advice}", file=file)
    return None


def refuse(path: Path) -> None:
    """Raises if the file, or one of the first few in each folder, is in a known format."""
    suffixes = {suffix for known in _KNOWN for suffix in known[1]} | {".png", ".npy"}
    seen: collections.Counter[object] = collections.Counter()
    for file in [path] if path.is_file() else files.find_files(path, suffixes):
        if file.suffix.lower() in (".png", ".npy") and not _BRUSH_LABELS.match(file.name):
            continue
        seen[place := (file.parent, file.suffix)] += 1
        wanted = len(seen) <= _MOST and (seen[place] <= _PER_FOLDER or file.parent == path)
        if wanted and seen[place] <= _MOST and (error := refusal_of(file)):
            raise error


def refuse_images(path: Path) -> None:
    """Raises if a folder has images in a format that Pillow does not open."""
    if unread := files.find_files(path, set(_UNREAD_IMAGES) - set(files.IMAGE_SUFFIXES)):
        file = unread[0]
        message = f"{file} is in an image format that Foveal does not read. Convert them to PNG."
        raise DataError(message, file=file)
