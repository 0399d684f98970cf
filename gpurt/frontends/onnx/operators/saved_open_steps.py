"""The nodes of a saved step whose attributes hold Dims."""

from collections.abc import Sequence

from gpurt.errors import ModelError
from gpurt.frontends.onnx.ir_nodes import DOMAIN, OPEN_OP_TYPE, in_domain, op_from
from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.ir.graph import Operand
from gpurt.ir.types import Domain
from gpurt.ops.builder import Builder


@operator(OPEN_OP_TYPE, domain=DOMAIN)
def saved_open_op(b: Builder, node: OnnxNode) -> Sequence[Operand]:
    """After the op's own inputs comes one for each named size, which is that long."""
    try:
        domains = list(map(Domain, node.attribute("domains").split()))
        inputs = [in_domain(b, x, domain) for x, domain in zip(node.all, domains, strict=False)]
        sizes = [x.size for x in node.all[len(domains) :]]
        return b.add(op_from(node.attribute("op"), sizes), *inputs)
    except (TypeError, ValueError, AttributeError, LookupError, RecursionError) as error:
        raise ModelError(f"the saved step is damaged; save it again ({error})") from None
