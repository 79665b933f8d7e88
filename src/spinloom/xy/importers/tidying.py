"""Bring an ONNX model into the one form that the importers read."""

import onnx
from onnx import inliner, version_converter

from spinloom.core.errors import InputError
from spinloom.xy.importers.wiring import Wiring, attribute, bypass, copied, put_in_order, sample_inputs, set_outputs

OLDEST_OPSET = 7  # Before it, broadcasting followed other rules.
CONVERTED_OPSET = 11


def tidied(model: onnx.ModelProto, keep_inputs: bool, output: str | None = None) -> onnx.ModelProto:
    """A copy of a `model` in a recent opset, without functions, with its nodes in order.

    Inputs that nothing reads are dropped, unless `keep_inputs` is set. `output` names the one value to give.
    """
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in model.graph.initializer):
        raise InputError("Expected a model with its weights loaded; some are still in a side file. Pass its path.")
    proto = inliner.inline_local_functions(model) if model.functions else copied(model)
    if output is not None:
        _choose(proto.graph, output)
    put_in_order(proto.graph)
    proto = _converted(proto)
    _drop_idle_normalisers(proto.graph)
    read = put_in_order(proto.graph)
    kept = {value.name for value in sample_inputs(proto.graph)} if keep_inputs else set()
    for value in list(proto.graph.input):
        if value.name not in read and value.name not in kept:
            proto.graph.input.remove(value)
    return proto


def _choose(graph: onnx.GraphProto, output: str) -> None:
    names = [value.name for value in graph.output]
    if output not in {*names, *(name for node in graph.node for name in node.output if name)}:
        raise InputError(f"Expected the name of an output ({', '.join(names)}) or of a value within; got {output!r}.")
    set_outputs(graph, [output])


def _converted(model: onnx.ModelProto) -> onnx.ModelProto:
    opsets = [entry for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if not opsets:
        model.opset_import.append(onnx.helper.make_opsetid("", CONVERTED_OPSET))
    if not opsets or opsets[0].version >= OLDEST_OPSET:
        return model
    if all(node.domain == "ai.onnx.ml" for node in model.graph.node):
        opsets[0].version = CONVERTED_OPSET
        return model
    model.ir_version = max(model.ir_version, 4)  # From this on, weights need not be listed as inputs.
    try:
        _spell_out_broadcasts(model)
        return version_converter.convert_version(model, CONVERTED_OPSET)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise InputError(
            f"Expected opset {OLDEST_OPSET} or later, or a model that onnx can convert; for this one of opset "
            f"{opsets[0].version} it says: {str(error).rpartition('failed: ')[2]}\nExport the model again."
        ) from error


def _spell_out_broadcasts(model: onnx.ModelProto) -> None:
    """Before opset 7 a second operand could start at any axis of the first. onnx's converter takes that for axis 0."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    tensors = ((value.name, value.type.tensor_type) for value in (*graph.input, *graph.value_info, *graph.output))
    ranks = {name: len(tensor.shape.dim) for name, tensor in tensors if tensor.HasField("shape")}
    ranks |= {tensor.name: len(tensor.dims) for tensor in graph.initializer}
    for node in list(model.graph.node):
        axis = 1 if node.op_type == "PRelu" else attribute(node, "axis") if attribute(node, "broadcast") else None
        if axis is None:
            continue
        if not ranks.keys() >= set(node.input):
            raise RuntimeError(f"the shapes at its {node.op_type} node are unknown")
        whole, part = (ranks[name] for name in node.input)
        if axes := list(range(part, whole - axis % whole)):
            longer = f"{node.output[0]} operand"
            model.graph.node.append(onnx.helper.make_node("Unsqueeze", node.input[1:], [longer], axes=axes))
            node.input[1] = longer
        for stale in [one for one in node.attribute if one.name == "axis"]:
            node.attribute.remove(stale)
    put_in_order(model.graph)


def _drop_idle_normalisers(graph: onnx.GraphProto) -> None:
    """skl2onnx divides a softmax by its sum, which is 1. That would hide the softmax."""
    maker = Wiring(graph).maker
    for node in graph.node:
        if node.op_type == "Normalizer" and attribute(node, "norm") == "L1" and node.input[0] in maker:
            before = maker[node.input[0]]
            if before.op_type == "Softmax" or attribute(before, "post_transform") == "SOFTMAX":
                bypass(node)
