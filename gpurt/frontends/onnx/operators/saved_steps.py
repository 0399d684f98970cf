"""The nodes in which `gpurt validate --save-failure` keeps a step."""

from collections.abc import Sequence

from gpurt.errors import ModelError, UnsupportedError
from gpurt.frontends.onnx.ir_nodes import DOMAIN, OP_TYPE, VERSION, in_domain, op_from
from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.ir.graph import Operand
from gpurt.ir.types import Domain
from gpurt.ops.builder import Builder


@operator(OP_TYPE, domain=DOMAIN)
def saved_op(b: Builder, node: OnnxNode) -> Sequence[Operand]:
    if node.opset != VERSION:
        raise UnsupportedError("another version of gpurt saved this step; save it again")
    try:
        domains = map(Domain, node.attribute("domains").split())
        inputs = [in_domain(b, x, domain) for x, domain in zip(node.all, domains, strict=True)]
        return b.add(op_from(node.attribute("op")), *inputs)
    except (TypeError, ValueError, AttributeError, LookupError, RecursionError) as error:
        raise ModelError(f"the saved step is damaged; save it again ({error})") from None
