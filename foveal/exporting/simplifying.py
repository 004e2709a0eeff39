"""Tidying the converter's ONNX graph, in standard operators that any runtime has."""

import tempfile
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
import onnxruntime
from onnx_ir.passes import common as passes


def simplified(converted: onnx.ModelProto) -> bytes:
    model = ir.from_proto(converted)
    for node in model.graph:
        _mend_max_pool(node)
    passes.RemoveUnusedNodesPass()(model)
    model = _folded(ir.to_proto(model).SerializeToString())
    for node in model.graph:
        _name_relu(node)
    # The flip test runs the network twice, and would store its weights twice.
    passes.DeduplicateHashedInitializersPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    # ONNX Runtime lists all its own operator sets, which other runtimes would refuse.
    passes.RemoveUnusedOpsetsPass()(model)
    return ir.to_proto(model).SerializeToString()


def _mend_max_pool(node: Any) -> None:
    """jax2onnx adds two axes and pools over four, which no runtime can. Ours are the last two."""
    if node.op_type != "MaxPool" or node.attributes.get_ints("kernel_shape")[:-2] != (1, 1):
        return
    node.replace_input_with(0, node.inputs[0].producer().inputs[0].producer().inputs[0])
    for name, attribute in list(node.attributes.items()):
        # `pads` has all the starts, and then all the ends.
        spatial = [x for axis, x in enumerate(attribute.as_ints()) if axis % 4 >= 2]
        node.attributes[name] = ir.AttrInt64s(name, spatial)
    [pooled], [squeeze] = node.outputs, node.successors()
    pooled.shape = squeeze.outputs[0].shape
    squeeze.outputs[0].replace_all_uses_with(pooled)


def _folded(file: bytes) -> ir.Model:
    """With constants computed, and batch norms folded into their convolutions."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as scratch:
        options.optimized_model_filepath = str(Path(scratch, "model.onnx"))
        onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        return ir.from_proto(onnx.load(options.optimized_model_filepath))


def _name_relu(node: ir.Node) -> None:
    """Max(x, 0) becomes Relu, which runtimes fuse with the convolution before it."""
    if node.op_type != "Max" or len(node.inputs) != 2 or node.inputs[1] is None:
        return
    bound = node.inputs[1].const_value
    if bound and bound.dtype == ir.DataType.FLOAT and bound.size == 1 and not bound.numpy().any():
        node.op_type = "Relu"
        node.resize_inputs(1)
