"""Users' ops. The kernel's signature says which tensor and which number goes where."""

import numbers
from collections.abc import Iterator

from gpurt.backends.gpu.codegen.kernel_files import KernelFiles
from gpurt.backends.gpu.geometry import WORKGROUP_SIZE
from gpurt.backends.gpu.launch import Argument, Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.errors import ModelError
from gpurt.ir.types import ceil_div
from gpurt.ops.custom import Custom, CustomWithEpilogue


@lowering(Custom)
@lowering(CustomWithEpilogue)
def custom(op: Custom, context: LoweringContext) -> Iterator[Variant]:
    definition, size = op.definition, context.outputs[0].size
    parameters = KernelFiles().kernel(str(definition.kernel)).parameters
    inputs = [name for kind, name in parameters if kind in ("INPUT", "OPTIONAL")]
    outputs = [name for kind, name in parameters if kind in ("OUTPUT", "RESULT")]
    if len(context.inputs) > len(inputs) or len(context.outputs) != len(outputs):
        raise ModelError(
            f"{definition.kernel} has {len(inputs)} input(s) and {len(outputs)} output(s), "
            f"but the node {context.node.name!r} has {len(context.inputs)} "
            f"and {len(context.outputs)}"
        )
    chosen = {}
    if definition.launch is not None:
        chosen = op.call("launch rule", definition.launch, *(x.shape for x in context.inputs))
        if not isinstance(chosen, dict):
            raise ModelError(f"the launch rule of {op.key} must give a dict, got {chosen!r}")
    # Only numbers go on, so no text of the model's can reach the kernel's source.
    given = {"count": size, **dict(op.attributes), **chosen}
    arguments: dict[str, Argument] = {
        name: int(x) if isinstance(x, numbers.Integral) else float(x)
        for name, x in given.items()
        if isinstance(x, numbers.Real)
    }
    arguments |= zip(inputs, context.inputs, strict=False)
    arguments |= zip(
        outputs, [context.result] if op.takes_epilogue else context.outputs, strict=True
    )
    workgroup_size = int(chosen.get("group_size", WORKGROUP_SIZE))
    workgroups = int(chosen.get("groups", ceil_div(size, max(workgroup_size, 1))))
    if min(workgroups, workgroup_size) < 1:
        raise ModelError(
            f"the launch rule of {op.key} asks for {workgroups} workgroups of {workgroup_size}"
        )
    yield Variant("custom", Launch(str(definition.kernel), workgroups, workgroup_size, arguments))
