"""The verifier must notice each way in which a plan can be wrong."""

from dataclasses import replace

import pytest

import gpurt
from gpurt.compiler.plan import Address
from gpurt.compiler.plan_verifier import UnsafePlanError, verify_plan
from tests.support import plans_of


def two_chains(executor):
    """Six steps: the third of each chain writes into the concat that is the output."""
    b = gpurt.GraphBuilder()
    x = b.input("x", (8, 8))
    chains = [b.softmax(b.softmax(b.softmax(x, axis), axis), axis) for axis in range(2)]
    graph = b.build({"y": b.concat(chains, 0)})
    (plan,) = plans_of(gpurt.Session(graph, ["cpu"], executor=executor))
    return plan


def moved(plan, root, address):
    addresses = plan.memory.addresses | {root: address}
    return replace(plan, memory=replace(plan.memory, addresses=addresses))


def test_reuse_that_is_safe_in_order_is_unsafe_in_parallel():
    with pytest.raises(UnsafePlanError, match="both may need at once"):
        verify_plan(replace(two_chains("linear"), executor="parallel"))


def test_an_output_over_its_input():
    plan = two_chains("linear")
    (x,), (y,) = plan.steps[1].inputs, plan.steps[1].outputs
    with pytest.raises(UnsafePlanError, match="both may need at once"):
        verify_plan(moved(plan, y.root, plan.memory.addresses[x.root]))


@pytest.mark.parametrize("start", [4, 1 << 20])
def test_an_address_that_is_misaligned_or_outside(start):
    plan = two_chains("linear")
    with pytest.raises(UnsafePlanError, match="misaligned or leave"):
        verify_plan(moved(plan, plan.steps[0].outputs[0].root, Address(0, start)))


def test_a_missing_dependency():
    plan = two_chains("parallel")
    plan.steps[1].after = frozenset()
    with pytest.raises(UnsafePlanError, match="not written yet"):
        verify_plan(plan)


def test_a_part_of_a_concat_that_nothing_writes():
    plan = two_chains("linear")
    with pytest.raises(UnsafePlanError, match="fetching may read"):
        verify_plan(replace(plan, steps=plan.steps[:-1]))


def test_two_writers_of_one_part():
    plan = two_chains("parallel")
    plan.steps[5].outputs = plan.steps[2].outputs
    with pytest.raises(UnsafePlanError, match="overwrites"):
        verify_plan(plan)
