"""LiteRT's `Interpreter`, on gpurt: `from gpurt.compat.litert import Interpreter`.

Quantised results are those of LiteRT's reference kernels, whichever resolver is asked for.
"""

import contextlib
import enum
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from gpurt.compat._litert_subgraph import LoadedSubgraph, Variables
from gpurt.errors import InputError, ModelError
from gpurt.frontends.hub import local_path
from gpurt.frontends.loader import read_path
from gpurt.frontends.tflite.files import open_model
from gpurt.frontends.tflite.model import Signature

__all__ = ["Delegate", "Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]

log = logging.getLogger("gpurt")

Details = dict[str, Any]


class OpResolverType(enum.Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Delegate:
    """Stands for a library that is never loaded, since gpurt's backends do its work."""

    def __init__(self, library: str, options: Mapping[str, object] | None = None) -> None:
        log.warning("The delegate %s is not loaded; the model runs on gpurt's backends", library)


def load_delegate(library: str, options: Mapping[str, object] | None = None) -> Delegate:
    return Delegate(library, options)


class _ModelValueError(ModelError, ValueError):
    pass


class _InputValueError(InputError, ValueError):
    pass


class _NotAllocatedError(InputError, RuntimeError):
    pass


@contextlib.contextmanager
def _as_litert_raises() -> Iterator[None]:
    """Code that was written for LiteRT catches ValueError."""
    try:
        yield
    except ModelError as error:
        raise _ModelValueError(str(error)) from None
    except InputError as error:
        raise _InputValueError(str(error)) from None


class Interpreter:
    """Runs a TFLite or Circle model, or an nnpackage.

    Delegates, threads and the resolver are accepted and change nothing. Further keywords, such as
    `backends=["cuda"]`, go to `gpurt.Session`.
    """

    @_as_litert_raises()
    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: object = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        **session_options: Any,
    ) -> None:
        if model_path is not None and model_content is None:
            self._model = open_model(read_path(local_path(model_path)), str(model_path))
        elif model_content is not None and model_path is None:
            self._model = open_model(bytes(model_content), "the model")
        else:
            raise InputError("give either model_path or model_content")
        self._keep_all, self._session_options = experimental_preserve_all_tensors, session_options
        self._compresses_zero_points = experimental_compress_quantization_zero_points
        self._variables: Variables = {}
        self._subgraphs: dict[int, LoadedSubgraph] = {}
        self._main = self._subgraph(0)

    def _subgraph(self, index: int) -> LoadedSubgraph:
        count = len(self._model.subgraphs)
        if not 0 <= index < count:
            raise InputError(f"there is no subgraph {index}; the model has {count}")
        if index not in self._subgraphs:
            self._subgraphs[index] = LoadedSubgraph(
                self._model,
                index,
                self._variables,
                self._keep_all,
                self._session_options,
                self._compresses_zero_points,
            )
        return self._subgraphs[index]

    @_as_litert_raises()
    def allocate_tensors(self) -> None:
        """Compiles the model for its inputs' present shapes. A resize zeroes variable tensors."""
        self._main.allocate()

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return self._compresses_zero_points

    def num_subgraphs(self) -> int:
        return len(self._model.subgraphs)

    def get_input_details(self) -> list[Details]:
        return [self._main.details(x) for x in self._main.graph.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._main.details(y) for y in self._main.graph.outputs]

    @_as_litert_raises()
    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        subgraph = self._subgraph(subgraph_index)
        return [subgraph.details(tensor) for tensor in subgraph.graph.tensors]

    @_as_litert_raises()
    def resize_tensor_input(
        self, input_index: int, tensor_size: Sequence[int], strict: bool = False
    ) -> None:
        """With `strict`, only the sizes that `shape_signature` gives as -1 may change."""
        self._main.resize(self._main.tensor(input_index), tensor_size, strict)

    @_as_litert_raises()
    def set_tensor(self, tensor_index: int, value: npt.ArrayLike) -> None:
        self._main.set(self._main.tensor(tensor_index), np.asarray(value))

    @_as_litert_raises()
    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> np.ndarray:
        """A copy. Intermediate tensors need `experimental_preserve_all_tensors`."""
        subgraph = self._subgraph(subgraph_index)
        return subgraph.get(subgraph.tensor(tensor_index)).copy()

    def tensor(self, tensor_index: int) -> Callable[[], np.ndarray]:
        """A function that gives the tensor itself, so that an input can be written in place."""
        return _as_litert_raises()(lambda: self._main.get(self._main.tensor(tensor_index)))

    def invoke(self) -> None:
        if not self._main.is_allocated:
            raise _NotAllocatedError("call allocate_tensors() first, and after every resize")
        with _as_litert_raises():
            self._main.invoke()

    def reset_all_variables(self) -> None:
        """Zeroes the main subgraph's variable tensors. Resource variables keep their values."""
        self._main.reset_variable_tensors()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for key, signature in self._model.signatures.items()
        }

    @_as_litert_raises()
    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        """The key may be left out if the model has one signature."""
        signatures = self._model.signatures
        if signature_key is None and len(signatures) == 1:
            (signature_key,) = signatures
        if signature_key is None or signature_key not in signatures:
            raise InputError(
                f"name one of the model's signatures, {list(signatures)}, and not {signature_key!r}"
                if signatures
                else "the model has no signatures; use set_tensor() and invoke()"
            )
        signature = signatures[signature_key]
        return SignatureRunner(self._subgraph(signature.subgraph), signature)


class SignatureRunner:
    """Call it with the inputs as keywords, in any shapes that the model can take."""

    def __init__(self, subgraph: LoadedSubgraph, signature: Signature) -> None:
        self._subgraph, self._signature = subgraph, signature

    @_as_litert_raises()
    def __call__(self, /, **inputs: npt.ArrayLike) -> dict[str, np.ndarray]:
        subgraph, wanted = self._subgraph, self._signature.inputs
        if inputs.keys() != wanted.keys():
            raise InputError(f"the signature takes {sorted(wanted)}, got {sorted(inputs)}")
        arrays = {wanted[name]: np.asarray(value) for name, value in inputs.items()}
        for tensor, array in arrays.items():
            subgraph.resize(tensor, array.shape, strict=False)
        subgraph.allocate()
        for tensor, array in arrays.items():
            subgraph.set(tensor, array)
        subgraph.invoke()
        return {name: subgraph.get(y).copy() for name, y in self._signature.outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(x) for name, x in self._signature.inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(y) for name, y in self._signature.outputs.items()}
