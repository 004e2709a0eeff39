"""ONNX nodes that let a network with a fixed canvas take any image, and answer in its pixels.

They repeat `letterbox.picture_window` and `warps.warp`. Pairs are float32 (height, width).
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import onnxscript
from onnx_ir.passes import common as passes

from foveal.exporting.formats import OPSET
from input_pipelines.transforms import letterbox, warps
from trainers.inference.framing import Framing
from trainers.onnx_model import open_session

_FLOAT, _INT, _UINT8 = ir.DataType.FLOAT, ir.DataType.INT64, ir.DataType.UINT8
_SIDES = ("height", "width")


class _Placement(NamedTuple):
    """Where the picture lies on the canvas: a pixel's place there is `gains * place + offset`."""

    size: Any  # Of the picture, which is the image without its bars.
    origin: Any  # Of the picture in the image.
    gains: Any
    offset: Any
    extent: Any  # Of the picture on the canvas.


def around(file: bytes, framing: Framing) -> bytes:
    """The ONNX model with one input, uint8 `image [N, height, width, 3]`."""
    model = _parsed(file)
    graph, batch = model.graph, model.graph.inputs[0].shape[0]  # type: ignore[index]
    with _building(graph) as op:
        image = _image_input(batch)
        inputs, placement = _framed(op, image, framing)
        for old in graph.inputs:
            old.replace_all_uses_with(inputs[str(old.name)])
        graph.inputs[:] = [image]
        outputs = {str(x.name): x for x in graph.outputs}
        changed = _in_the_images_pixels(op, outputs, placement)
        for name, value in changed.items():
            if name in outputs:
                outputs[name].name = f"{name}_on_canvas"
            value.name = name
        graph.outputs[:] = list((outputs | changed).values())
    return _serialised(model)


def network_inputs(images: np.ndarray, framing: Framing) -> dict[str, np.ndarray]:
    """The `image` and `extent` that `around` gives its network for `images [N, H, W, 3]`."""
    image = _image_input(len(images))
    graph = ir.Graph([image], [], nodes=[], opset_imports={"": OPSET}, name="framing")
    with _building(graph) as op:
        inputs = _framed(op, image, framing)[0]
        graph.outputs.extend(inputs.values())
    session = open_session(_serialised(ir.Model(graph, ir_version=10)))
    return dict(zip(inputs, session.run(None, {"image": images}), strict=True))


def _parsed(file: bytes) -> ir.Model:
    import onnx

    return ir.from_proto(onnx.load_from_string(file))


def _serialised(model: ir.Model) -> bytes:
    model.graph.sort()
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)
    return ir.to_proto(model).SerializeToString()


@contextlib.contextmanager
def _building(graph: ir.Graph) -> Iterator[Any]:
    """Yields the operators, which add nodes to the graph. So does arithmetic on its values."""
    op: Any = onnxscript.GraphBuilder(graph).op
    before = ir.set_value_magic_handler(op)
    try:
        yield op
    finally:
        ir.set_value_magic_handler(before)


def _image_input(batch: Any) -> ir.Value:
    return ir.val("image", _UINT8, [batch, *_SIDES, 3])


def _floats(op: Any, values: Any) -> Any:
    return op.Constant(value=ir.tensor(np.array(values, np.float32)))


def _size(op: Any, images: Any) -> Any:
    return op.Cast(op.Shape(images, start=1, end=3), to=_FLOAT)


def _framed(op: Any, images: Any, framing: Framing) -> tuple[dict[str, Any], _Placement]:
    batch, origin = images.shape[0], _floats(op, (0, 0))
    if framing.trim_bars:
        start, end = _between_bars(op, images)
        images, origin = op.Slice(images, start, end, [1, 2]), op.Cast(start, to=_FLOAT)
    placement = _placement(op, _size(op, images), origin, framing)
    shrink = 1.0 / op.Sqrt(op.ReduceProd(placement.gains)) / warps.BILINEAR_REACH
    shrink = op.Max(op.Floor(shrink + warps.ROUNDING), 1.0)
    reduced = op.Max(op.Floor(placement.size / shrink), 1.0)
    images = _averaged(op, images, placement.size, reduced)
    for axis in (0, 1):
        pairs = reduced, placement.gains * placement.size / reduced, placement.offset
        length, gain, offset = (op.Gather(x, axis) for x in pairs)
        centres = _floats(op, np.arange(framing.canvas[axis])[:, None] + 0.5)
        taps = _bilinear_taps(op, length, (centres - offset) / gain - 0.5, framing.fill is None)
        images = _resampled_and_turned(op, images, *taps, framing.fill or 0)
    canvas = op.Reshape(op.Clip(op.Round(images), 0.0, 255.0), [batch, *framing.canvas, 3])
    extent = op.Expand(op.Gather(placement.extent, [1, 0]), [batch, 2])
    return {"image": op.Cast(canvas, to=_UINT8), "extent": extent}, placement


def _between_bars(op: Any, images: Any) -> tuple[Any, Any]:
    """The int64 start and end of the picture. A bar must be in all the images of a batch."""
    pixels, size = op.Cast(images, to=_FLOAT), op.Shape(images, start=1, end=3)

    def differing_from(row: int, column: int) -> Any:
        corner = op.Gather(op.Gather(pixels, [row], axis=1), [column], axis=2)
        distance = op.ReduceMax(op.Abs(pixels - corner), [0, 3], keepdims=0)
        return op.Cast(op.Greater(distance, float(letterbox.TOLERANCE)), to=_FLOAT)

    def bar(differing: Any, axis: int, backwards: bool) -> Any:
        shares = op.ReduceMean(differing, [1 - axis], keepdims=0)
        if backwards:
            shares = op.Slice(shares, [-1], [-(2**62)], [0], [-1])
        plain = op.ArgMax(op.Sign(shares))
        edge = op.ReduceMax(op.Slice(shares, plain, plain + letterbox.RINGING))
        is_thick = op.GreaterOrEqual(plain, letterbox.RINGING)
        return op.Where(op.And(op.Greater(edge, letterbox.EDGE_SHARE), is_thick), plain, 0)

    first, lasts = differing_from(0, 0), (differing_from(-1, 0), differing_from(0, -1))
    start = op.Concat(*(bar(first, axis, False) for axis in (0, 1)), axis=0)
    end = size - op.Concat(*(bar(lasts[axis], axis, True) for axis in (0, 1)), axis=0)
    is_picture = op.Less(start, end)
    return op.Where(is_picture, start, 0), op.Where(is_picture, end, size)


def _placement(op: Any, size: Any, origin: Any, framing: Framing) -> _Placement:
    fit = _floats(op, framing.fit)
    if framing.turn:
        wide = sorted(framing.fit)
        is_upright = op.Greater(op.Gather(size, [0]), op.Gather(size, [1]))
        fit = op.Where(is_upright, _floats(op, wide[::-1]), _floats(op, wide))
    gains = fit / size if framing.stretch else op.Expand(op.ReduceMin(fit / size), [2])
    if framing.long_side:
        longest = op.ReduceMax(size)
        gains = op.Min(gains, op.Clip(longest, *map(float, framing.long_side)) / longest)
    extent = size * gains
    if framing.cell is None:
        return _Placement(size, origin, gains, (_floats(op, framing.canvas) - extent) / 2.0, extent)
    extent = op.Max(op.Round(extent / float(framing.cell)), 1.0) * float(framing.cell)
    return _Placement(size, origin, extent / size, _floats(op, (0, 0)), extent)


def _averaged(op: Any, images: Any, size: Any, reduced: Any) -> Any:
    """uint8 `images` of `size` at the `reduced` size, as by OpenCV's INTER_AREA."""
    taps = [_area_taps(op, op.Gather(size, axis), op.Gather(reduced, axis)) for axis in (0, 1)]

    def average(op: Any) -> Any:
        turned = _resampled_and_turned(op, images, *taps[0])
        return op.Cast(op.Round(_resampled_and_turned(op, turned, *taps[1])), to=_UINT8)

    def branch(name: str, function: Any) -> ir.Graph:
        result = ir.val(f"{name}_images", _UINT8, [None] * 4)
        op.builder.push_module(name)  # Keeps the two branches' names apart.
        graph = op.builder.subgraph(function, [], [result], name=name)
        op.builder.pop_module()
        return graph

    return op.If(
        op.Greater(op.ReduceMax(size - reduced), 0.0),
        then_branch=branch("averaged", average),
        else_branch=branch("unchanged", lambda op: op.Identity(images)),
    )


def _area_taps(op: Any, length: Any, reduced: Any) -> tuple[Any, Any]:
    """For each `reduced` row, those of the `length` rows that it covers, and their weights."""
    span = length / reduced
    starts = op.Unsqueeze(op.Range(0.0, reduced, 1.0), [1]) * span
    rows = op.Floor(starts) + op.Range(0.0, op.Ceil(span) + 1.0, 1.0)
    overlaps = op.Relu(op.Min(rows + 1.0, starts + span) - op.Max(rows, starts))
    return op.Cast(op.Min(rows, length - 1.0), to=_INT), overlaps / span


def _bilinear_taps(op: Any, length: Any, places: Any, mirror: bool) -> tuple[Any, Any]:
    """For `places [P, 1]` among `length` rows, the two rows around each, and their weights."""
    rows = op.Floor(places) + _floats(op, (0, 1))
    weights = 1.0 - op.Abs(places - rows)
    if mirror:
        rows = op.Min(op.Max(rows, -1.0 - rows), 2.0 * length - 1.0 - rows)
    inside = op.Clip(rows, 0.0, length - 1.0)
    if not mirror:
        weights = op.Where(op.Equal(inside, rows), weights, 0.0)
    return op.Cast(inside, to=_INT), weights


def _resampled_and_turned(op: Any, images: Any, rows: Any, weights: Any, fill: int = 0) -> Any:
    """`images [N, H, W, 3]` to float32 `[N, W, P, 3]`, by `rows` and `weights [P, T]`.

    What the weights lack of 1 is made up with `fill`.
    """
    taken = op.Cast(op.Gather(op.Reshape(images, [0, 0, -1]), rows, axis=1), to=_FLOAT)
    weights = op.Unsqueeze(weights, [1])
    mixed = op.MatMul(weights, taken)
    if fill:
        mixed += (1.0 - op.ReduceSum(weights, [2])) * float(fill)
    return op.Transpose(op.Reshape(mixed, [0, 0, -1, 3]), perm=[0, 2, 1, 3])


def _points_in_the_image(op: Any, points: Any, at: _Placement) -> Any:
    """`points [N, K, P, 2]` as (x, y) on the canvas. A confidence after those stays as it is."""

    def per_value(pair: Any, further: float) -> Any:
        return op.Gather(
            op.Concat(pair, _floats(op, [further]), axis=0), [1, 0, 2][: points.shape[3]]
        )

    return (points - per_value(at.offset, 0)) / per_value(at.gains, 1) + per_value(at.origin, 0)


def _in_the_images_pixels(op: Any, outputs: Mapping[str, Any], at: _Placement) -> dict[str, Any]:
    """Those outputs that the canvas has a bearing on, and for `logits` also their `mask`."""

    def corners(pair: Any) -> Any:
        return op.Gather(pair, [1, 0, 1, 0])

    def like(value: Any, name: str) -> Any:
        value.type, value.shape = outputs[name].type, outputs[name].shape
        return value

    if "regions" in outputs:
        regions = outputs["regions"] / corners(at.gains) + corners(at.origin)
        return {"regions": like(regions, "regions")}
    if "boxes" in outputs:
        boxes = (outputs["boxes"] - corners(at.offset)) / corners(at.gains)
        boxes = op.Min(op.Relu(boxes), corners(at.size))
        sides = op.Gather(boxes, [2, 3], axis=2) - op.Gather(boxes, [0, 1], axis=2)
        has_area = op.Greater(op.ReduceMin(sides, [2], keepdims=0), 0.0)
        scores = op.Where(has_area, outputs["scores"], 0.0)
        changed = {"boxes": boxes + corners(at.origin), "scores": scores}
        for name in sorted(outputs.keys() & {"corners", "keypoints"}):
            changed[name] = _points_in_the_image(op, outputs[name], at)
        return {name: like(value, name) for name, value in changed.items()}
    if "logits" in outputs:
        batch, _, _, classes = outputs["logits"].shape
        logits = op.Slice(outputs["logits"], [0, 0], op.Cast(op.Round(at.extent), to=_INT), [1, 2])
        shape = op.Concat([batch], op.Cast(at.size, to=_INT), [classes], axis=0)
        logits = op.Resize(logits, None, None, shape, mode="linear")
        mask = op.ArgMax(logits, axis=3, keepdims=0)
        logits.dtype, logits.shape = _FLOAT, ir.Shape([batch, *_SIDES, classes])
        mask.dtype, mask.shape = _INT, ir.Shape([batch, *_SIDES])
        return {"logits": logits, "mask": mask}
    return {}
