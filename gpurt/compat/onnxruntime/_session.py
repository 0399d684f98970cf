"""InferenceSession, over a gpurt.Session."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpurt.compat.onnxruntime._errors import MissingInput, as_onnxruntime_raises
from gpurt.compat.onnxruntime._options import RunOptions, SessionOptions
from gpurt.compat.onnxruntime._providers import (
    CPU,
    ProviderOptions,
    Providers,
    choose,
    providers_of,
)
from gpurt.compat.onnxruntime._values import IOBinding, OrtValue, array_of, on_device, type_name
from gpurt.errors import InputError
from gpurt.frontends.loader import Model, load_program
from gpurt.ir.graph import ValueInfo
from gpurt.runtime.feeds import checked_feeds, suggestion
from gpurt.runtime.session import Session

log = logging.getLogger("gpurt")


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def _node_args(infos: Sequence[ValueInfo]) -> list[NodeArg]:
    return [NodeArg(x.name, type_name(x.dtype), list(x.shape or ())) for x in infos]


def _with_sizes(info: ValueInfo, sizes: Mapping[str, int]) -> ValueInfo:
    known = (sizes.get(size, size) if isinstance(size, str) else size for size in info.shape or ())
    return replace(info, shape=info.shape and tuple(known))


class InferenceSession:
    @as_onnxruntime_raises(is_loading=True)
    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **ignored: object,
    ) -> None:
        # Private in onnxruntime too, but Optimum finds a model's other files by it.
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = str(path_or_bytes) if is_path else None
        self._options = options = sess_options or SessionOptions()
        if options.optimized_model_filepath:
            log.warning("gpurt writes no optimised model; see its plan with `gpurt inspect`")
        if options.enable_profiling:
            log.warning("gpurt writes no profile here; make one with `gpurt profile`")
        program, sizes = load_program(path_or_bytes), getattr(options, "_sizes", {})
        self._program = replace(
            program,
            inputs=[_with_sizes(x, sizes) for x in program.inputs],
            outputs=[_with_sizes(y, sizes) for y in program.outputs],
        )
        self.set_providers(providers, provider_options)

    @as_onnxruntime_raises(is_loading=True)
    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        self._choice = choice = choose(providers, provider_options)
        self._session = Session(self._program, choice.backends, choice.precision)
        self._backends = self._session._open_runner().compiler.backends

    def get_providers(self) -> list[str]:
        """Those that it really runs on. Optimum keeps its tensors on the first one's device."""
        names = providers_of([name for name, b in self._backends.items() if b.info.is_gpu])
        return [CPU, *names[:-1]] if self._choice.prefers_host else names

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        options = {"device_id": "0"} | {k: str(value) for k, value in self._choice.options.items()}
        return {name: {} if name == CPU else options for name in self.get_providers()}

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_inputs(self) -> list[NodeArg]:
        return _node_args(self._session.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _node_args(self._session.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _node_args([x for x in self._program.inputs if x.name in self._program.defaults])

    def get_modelmeta(self) -> ModelMetadata:
        program = self._program
        return ModelMetadata(**program.header, custom_metadata_map=dict(program.metadata))

    @as_onnxruntime_raises()
    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[np.ndarray]:
        _check_not_terminated(run_options)
        with self._choice.in_order():
            outputs = [on_device(y) for y in self._compute(output_names, input_feed)]
        self._raise_faults()
        return outputs

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[np.ndarray], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """`callback` gets the outputs, `user_data`, and the error's message or an empty one."""

        def finish(future: Future[dict[str, Any]]) -> None:
            try:
                results, message = [on_device(future.result()[name]) for name in names], ""
            except Exception as error:
                results, message = [], str(error) or type(error).__name__
            callback(results, user_data, message)

        feeds = self._feeds(input_feed)
        try:
            _check_not_terminated(run_options)
            names = self._output_names(output_names)
        except InputError as error:
            callback([], user_data, str(error))
            return
        with self._choice.in_order():
            self._session.run_async(feeds).add_done_callback(finish)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(y) for y in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    @as_onnxruntime_raises()
    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        _check_not_terminated(run_options)
        with self._choice.in_order():
            iobinding._run()

    def disable_fallback(self) -> None:
        """gpurt never changes its backends after a failure."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The profile's path, which is empty as there is none."""
        return ""

    def _compute(self, names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Any]:
        wanted = self._output_names(names)
        outputs = self._session.run(self._feeds(feeds))
        return [outputs[name] for name in wanted]

    def _output_names(self, names: Sequence[str] | None) -> list[str]:
        known = dict.fromkeys(y.name for y in self._session.outputs)
        if isinstance(names, str):
            raise InputError(f"output_names must be a list, such as [{names!r}], or None")
        for name in names or ():
            if name not in known:
                raise InputError(f"the model has no output {name!r}{suggestion(str(name), known)}")
        return list(names or known)

    def _feeds(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        if not isinstance(given, Mapping):
            return given  # which the session refuses
        feeds = {name: array_of(value) for name, value in given.items()}
        if any(x.name not in feeds for x in self._session.inputs):
            try:
                checked_feeds(self._program, feeds)
            except InputError as error:
                raise MissingInput(*error.args) from None
        return feeds

    def _raise_faults(self) -> None:
        """Of a run whose outputs stayed on the device, and which has since been waited for."""
        for backend in self._backends.values():
            backend.raise_faults()


def _check_not_terminated(options: RunOptions | None) -> None:
    if options is not None and options.terminate:
        raise InputError("the run was not started, because RunOptions.terminate is set")
