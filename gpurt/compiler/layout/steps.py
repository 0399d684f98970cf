"""Turns nodes into steps, with a permute wherever a tensor is not where or how it is needed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpurt.backends.base import Backend, StorageFormat
from gpurt.compiler.layout.formats import forced_layout
from gpurt.compiler.layout.frontend import frontend_layouts
from gpurt.compiler.layout.state import StateFormat
from gpurt.compiler.plan import Step, Transfer
from gpurt.compiler.rewrites.matcher import Matcher
from gpurt.ir.dims import BLAME
from gpurt.ir.graph import Graph, Node, Operand
from gpurt.ops.movement import Concat, Permute
from gpurt.ops.views import AxisPermutation, View
from gpurt.tensor.descriptor import Layout
from gpurt.tensor.tensor import RootTensor, StateTensor, SubTensor, Tensor


class Held(NamedTuple):
    """A tensor that holds an operand once the steps `writers` have run."""

    tensor: Tensor
    writers: frozenset[int] = frozenset()

    def viewed(self, view: View) -> "Held | None":
        tensor = self.tensor.viewed(view)
        return None if tensor is None else Held(tensor, self.writers)


class Steps:
    def __init__(
        self,
        graph: Graph,
        backends: Mapping[str, Backend],
        tensors: Mapping[Operand, Tensor],
        state: Mapping[str, StateFormat] = {},
    ) -> None:
        self._backends, self._tensors, self._matcher = backends, tensors, Matcher(graph)
        self._frontends = frontend_layouts(graph)
        self._held: dict[Operand, Held] = {}
        self._copies: dict[Operand, list[Held]] = defaultdict(list)
        self._filled: dict[tuple[RootTensor, int, Operand], Held] = {}
        self.steps: list[Step] = []
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}
        self.appended: dict[str, StateTensor] = {}
        self._state = state

        home = _first_backends(graph)
        for name, x in graph.inputs.items():
            if self._matcher.users(x):
                self.inputs[name] = tensors.get(x) or RootTensor(
                    home.get(x) or self._any_for(x), x.dtype, x.shape
                )
                self._held[x] = Held(self.inputs[name])
        for node in graph.nodes:
            BLAME.set(node.sources[0])
            if isinstance(node.op, View):
                if (x := node.inputs[0]).is_constant:  # it was not folded, as its sizes vary
                    backend = backends[home.get(node.output) or self._any_for(x)]
                    self._held[x] = Held(backend.constant(x, x.dtype))
                self._add_view(node, node.op)
            elif isinstance(node.op, Concat):
                self._add_concat(node, node.op)
            else:
                self._add_step(node, [self._input(node, i) for i in range(len(node.inputs))])
        stored = {given.output: given for given in state.values()}
        for name, y in graph.outputs.items():
            if (producer := self._matcher.producer(y)) and name in stored:
                self._add_state(name, y, producer, stored[name])
            elif producer:
                self.outputs[name] = self._dense(y, producer, keep_storage=False).tensor

    def _add_state(self, name: str, y: Operand, producer: Node, stored: StateFormat) -> None:
        held = self._held[y]
        if isinstance(x := held.tensor, StateTensor) and self._state[x.name] is stored:
            self.appended[name] = x
            return
        if x.root.backend != stored.backend or x.descriptor != stored.layout.describe(
            y.dtype, y.shape
        ):
            storage = StorageFormat(y.dtype, stored.layout)
            held = self._permute(
                y, held, stored.backend, storage, producer, "into the state's format"
            )
        self.outputs[name] = held.tensor

    def _any_for(self, x: Operand) -> str:
        """For an input that is only viewed: the first backend that could copy it."""
        copy = Node(Permute(), (x,), (x,), ())
        able = (name for name, backend in self._backends.items() if not backend.refusal(copy))
        return next(able, next(iter(self._backends)))

    def _add_view(self, node: Node, view: View) -> None:
        (x,) = node.inputs
        held = self._held[x].viewed(view) or self._dense(x, node, keep_storage=True).viewed(view)
        assert held is not None
        self._held[node.output] = held

    def _add_concat(self, node: Node, op: Concat) -> None:
        whole = self._tensors[node.output]
        origins = op.origins([x.shape for x in node.inputs])
        slots = [SubTensor(whole, at, x.shape) for x, at in zip(node.inputs, origins, strict=True)]
        keys = [(s.root, s.descriptor.offset, x) for x, s in zip(node.inputs, slots, strict=True)]
        # A concat that shares this one's parent may have copied a part already.
        parts = [self._filled.get(key) or self._input(node, i) for i, key in enumerate(keys)]
        if all(part.tensor.aliases(slot) for part, slot in zip(parts, slots, strict=True)):
            self._held[node.output] = Held(whole, _all_writers(parts))
            return
        self._add_step(node, parts)
        for key, slot in zip(keys, slots, strict=True):
            self._filled.setdefault(key, Held(slot, self._held[node.output].writers))

    def _add_step(self, node: Node, inputs: Sequence[Held]) -> None:
        outputs = [self._tensors[y] for y in node.outputs]
        writers = self._append(node, inputs, outputs)
        self._held |= {y: Held(t, writers) for y, t in zip(node.outputs, outputs, strict=True)}

    def _append(self, node: Node, held: Sequence[Held], outputs: list[Tensor]) -> frozenset[int]:
        assert node.backend is not None
        backend, inputs = self._backends[node.backend], [x.tensor for x in held]
        if all(y.size == 0 for y in outputs):
            return frozenset()
        origin = self._backends[inputs[0].root.backend] if inputs else backend
        if origin is backend:
            task = backend.best_task(node, inputs, outputs)
        else:
            task = Transfer(origin, inputs[0], backend, outputs[0])
        self.steps.append(Step(node, backend, inputs, outputs, task, _all_writers(held)))
        return frozenset({len(self.steps) - 1})

    def _input(self, node: Node, position: int) -> Held:
        """That input on the node's backend, in a format that its kernel is content with."""
        assert node.backend is not None
        backend, x = self._backends[node.backend], node.inputs[position]
        if x.is_constant:
            is_factor = position < backend.narrow_factors(node)
            return Held(backend.constant(x, backend.narrowed(x.dtype) if is_factor else x.dtype))
        formats = self._copies_of(x)
        here = [held for held in formats if held.tensor.root.backend == backend.name]
        for held in here:
            if backend.better_format(node, position, held.tensor.descriptor) is None:
                return held
        source = (here or formats)[0]
        given = source.tensor.descriptor
        layout = forced_layout(x, self._frontends, backend) or Layout(given.order)
        plain = StorageFormat(given.dtype if backend.narrows else x.dtype, layout)
        described = given if here else plain.layout.describe(plain.dtype, x.shape)
        storage = backend.better_format(node, position, described) or plain
        origin = source.tensor.root.backend
        why = "into the format that its kernel needs" if here else f"from {origin}"
        return self._permute(x, source, backend.name, storage, node, why)

    def _dense(self, x: Operand, user: Node, keep_storage: bool) -> Held:
        formats = self._copies_of(x)
        tensor = formats[0].tensor
        dtype = tensor.dtype if keep_storage else x.dtype
        for held in formats:
            if held.tensor.descriptor.is_dense and held.tensor.dtype == dtype:
                return held
        why = "strides cannot express the reshape" if keep_storage else "into the output's format"
        storage = StorageFormat(dtype, Layout.row_major(x.rank))
        return self._permute(x, formats[0], tensor.root.backend, storage, user, why)

    def _permute(
        self, x: Operand, source: Held, backend: str, storage: StorageFormat, user: Node, why: str
    ) -> Held:
        copy = RootTensor(backend, storage.dtype, x.shape, storage.layout)
        node = Node(Permute(), (x,), (x,), user.sources[:1], backend, why)
        held = Held(copy, self._append(node, [source], [copy]))
        base, transposes = self._untransposed(x)
        stored: Held | None = held
        for view, before in transposes:
            stored = stored and stored.viewed(view.inverse(before.type))
        assert stored is not None
        self._copies[base].append(stored)
        return held

    def _copies_of(self, x: Operand) -> list[Held]:
        """The operand where it was computed, then every copy that was made of it."""
        base, transposes = self._untransposed(x)
        copies = self._copies.get(base, [])
        for view, _ in reversed(transposes):
            copies = [viewed for copy in copies if (viewed := copy.viewed(view))]
        return [self._held[x], *copies]

    def _untransposed(self, x: Operand) -> tuple[Operand, list[tuple[AxisPermutation, Operand]]]:
        """Copies are filed under this operand, so that users share them across codecs."""
        transposes = []
        while (node := self._matcher.producer(x)) and isinstance(node.op, AxisPermutation):
            (x,) = node.inputs
            transposes.append((node.op, x))
        return x, transposes


def _all_writers(held: Sequence[Held]) -> frozenset[int]:
    return frozenset().union(*(x.writers for x in held))


def _first_backends(graph: Graph) -> dict[Operand, str]:
    """For each operand, the backend of its first user, seen through views."""
    first: dict[Operand, str] = {}
    for node in reversed(graph.nodes):
        if backend := node.backend or first.get(node.outputs[0]):
            first |= dict.fromkeys(node.inputs, backend)
    return first
