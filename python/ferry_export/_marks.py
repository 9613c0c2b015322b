"""Writes into an exported file what matters only to training. Other runtimes ignore these marks."""

import onnx
from onnx import numpy_helper
from torch import nn


def mark(file: onnx.ModelProto, model: nn.Module) -> None:
    graph = file.graph
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for tensor in graph.initializer:
        role = "buffer"
        if tensor.name in parameters:
            role = "parameter" if parameters[tensor.name].requires_grad else "frozen"
        tensor.metadata_props.add(key="ferry.role", value=role)
    constants = {node.output[0]: node for node in graph.node if node.op_type == "Constant"}
    for node in graph.node:
        _mark_node(node, constants)
    _name_batch(graph)


def _mark_node(node: onnx.NodeProto, constants: dict[str, onnx.NodeProto]) -> None:
    # Stack traces are most of a small file, and hold the paths of the user's machine.
    notes = {n.key: n.value for n in node.metadata_props if not n.key.endswith(".stack_trace")}
    call = notes.get("pkg.torch.onnx.fx_node", "")
    if node.op_type == "Identity" and "torch.ops.ferry_export.detach." in call:
        notes["ferry.detach"] = "1"
    elif node.op_type == "BatchNormalization" and "torch.ops.ferry_export.batch_norm." in call:
        notes["ferry.training"] = "1"
    elif node.op_type == "Dropout":
        # The dropout within attention has no third input, and is there only where it drops.
        if len(node.input) < 3 or numpy_helper.to_array(constants[node.input[2]].attribute[0].t):
            notes["ferry.training"] = "1"
        del node.input[2:]
    onnx.helper.set_metadata_props(node, notes)


def _name_batch(graph: onnx.GraphProto) -> None:
    firsts = [dim for x in graph.input for dim in x.type.tensor_type.shape.dim[:1]]
    symbols = {dim.dim_param for dim in firsts if dim.dim_param}
    for value in [*graph.input, *graph.output, *graph.value_info]:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in symbols:
                dim.dim_param = "batch"
