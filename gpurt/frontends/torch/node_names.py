"""Names an export's nodes after the modules that made them, as `layer1.0.conv1/Conv`."""

import ast
from collections import Counter
from typing import Any


def optimize_and_name(converted: Any) -> None:
    """A convolution that absorbs a batch norm keeps its own module, and not the norm's."""
    before = {
        (node.outputs[0].name, producer.op_type): _module_of(producer)
        for node in converted.model.graph
        if node.op_type == "BatchNormalization" and (producer := node.inputs[0].producer())
    }
    converted.optimize()
    counts = Counter[str]()
    for node in converted.model.graph:
        path = before.get((node.outputs[0].name, node.op_type)) or _module_of(node)
        name = f"{path}/{node.op_type}" if path else node.op_type
        node.name = f"{name}_{counts[name]}" if counts[name] or not path else name
        counts[name] += 1


def _module_of(node: Any) -> str:
    """The scopes are the enclosing modules' paths, which start with the root's, then the node."""
    scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
    return str(scopes[-2]).partition(".")[2] if len(scopes) > 1 else ""
