"""Prints docs/reference/operators.md: which of ONNX's operators gpurt knows, and how."""

import onnx

from gpurt.frontends.onnx.ir_nodes import DOMAIN, OPEN_OP_TYPE
from gpurt.frontends.onnx.operator import OPERATORS
from gpurt.frontends.onnx.scope import Scope, unknown_operators

_HEAD = """# ONNX operators

Generated for onnx {version} by `python -m gpurt.inspection.operator_table`.
[ONNX conformance](conformance.md) has the types, the limits and the test results.

"Defined" means that gpurt inlines ONNX's definition of the operator in terms of others.

| operator | support |
|---|---|
"""


def operator_table() -> str:
    versions = {(s.domain, s.name): s.since_version for s in onnx.defs.get_all_schemas()}
    rows, refused = [], []
    for domain, op_type in sorted({*versions, *OPERATORS} - {(DOMAIN, OPEN_OP_TYPE)}):
        node = onnx.helper.make_node(op_type, [], [], domain=domain)
        scope = Scope({domain: versions.get((domain, op_type), 1)}, None, {}, {})
        name = f"{domain}.{op_type}".lstrip(".")
        if any(unknown_operators([node], scope)):
            refused.append(f"- {name}\n")
        else:
            rows.append(f"| {name} | {'defined' if scope.schema_for(node) else 'native'} |\n")
    head = _HEAD.format(version=onnx.__version__.rpartition(".")[0])
    return "".join([head, *rows, "\n## Refused\n\n", *refused])


if __name__ == "__main__":
    print(operator_table(), end="")
