"""gpurt as an `onnx.backend`: pass this module wherever a backend is expected."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from gpurt.backends import registry
from gpurt.errors import DeviceError, InputError
from gpurt.runtime.session import Session

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._outputs = base.namedtupledict("Outputs", [y.name for y in session.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order, or the only input."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [x.name for x in self._session.inputs]
            if len(values) != len(names):
                raise InputError(f"the model takes {len(names)} input(s), got {len(values)}")
            inputs = dict(zip(names, values, strict=True))
        outputs = self._session.run(inputs)
        return self._outputs(*(outputs[y.name] for y in self._session.outputs))


class Backend(base.Backend):
    """The device "CPU" takes gpurt's default choice, and "CUDA" or "CUDA:1" that GPU.

    Keywords are those of `gpurt.Session`, and `backends` overrides the device.
    """

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> _Prepared:
        if not cls.supports_device(device):
            raise DeviceError(f"there is no device {device!r}; use 'CPU', or 'CUDA' with a GPU")
        for tolerance in ("rtol", "atol"):  # ONNX's test runner passes these on
            kwargs.pop(tolerance, None)
        if device.upper() != "CPU":
            kwargs.setdefault("backends", [device.lower(), "cpu"])
        return _Prepared(Session(model, **kwargs))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` defaults to the newest that the onnx package knows."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise InputError(f"the node takes {len(names)} input(s), got {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        feeds = {name: np.asarray(value) for name, value in inputs.items()}
        declare = onnx.helper.make_tensor_value_info
        element_type = onnx.helper.np_dtype_to_tensor_dtype
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [declare(name, element_type(x.dtype), x.shape) for name, x in feeds.items()],
            # A session returns the types that it computes, whatever is declared.
            [declare(name, onnx.TensorProto.FLOAT, None) for name in node.output if name],
        )
        version = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        opset = onnx.helper.make_opsetid(node.domain, version)
        model = onnx.helper.make_model(graph, opset_imports=[opset])
        return cls.run_model(model, feeds, device, **kwargs)

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.upper().partition(":")[0]
        return kind == "CPU" or (kind == "CUDA" and registry.absence("cuda") is None)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
