"""Placements, layouts, and the permutes that they lead to."""

import numpy as np
import pytest

import gpurt
from gpurt.compiler.layout.frontend import frontend_layouts
from tests import host_devices
from tests.support import normal, onnx_model, plans_of, require_backend


@pytest.fixture(autouse=True)
def _devices(monkeypatch):
    host_devices.install(monkeypatch, left=host_devices.HostDevice, right=host_devices.HostDevice)


def conv(b, x, layout="NCHW", **options):
    return b.conv(x, b.constant(normal(4, 4, 1, 1)), layout=layout, **options)


def two_layers():
    b = gpurt.GraphBuilder()
    y = b.input("x", (1, 4, 4, 4))
    for name in ("first", "second"):
        y = b.elementwise("relu", conv(b, y, name=name), name=f"{name}/relu")
    return b.build({"y": y})


def steps_of(graph, backends=("cpu",), **options):
    return plans_of(gpurt.Session(graph, backends, **options))[0].steps


def placed(steps):
    return [(step.source_names, step.backend.name) for step in steps if step.op != "permute"]


def test_a_node_overrides_its_op_type_which_overrides_the_list():
    steps = steps_of(two_layers(), placement={"Conv": "left", "second": "right"})
    assert placed(steps) == [
        (["first"], "left"),
        (["first/relu"], "cpu"),
        (["second"], "right"),
        (["second/relu"], "cpu"),
    ]
    assert {"placed by 'Conv'", "placed by 'second'"} < {step.node.reason for step in steps}


def test_nodes_that_are_placed_together_still_fuse():
    steps = steps_of(two_layers(), placement={"first": "left", "first/relu": "left"})
    assert placed(steps) == [(["first", "first/relu"], "left"), (["second", "second/relu"], "cpu")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"placement": {"Cnv": "cpu"}}, "'Cnv'.*did you mean 'Conv'"),
        ({"placement": {"RELU": "cpu"}}, "did you mean 'Relu'"),
        ({"placement": {"secnd/relu": "cpu"}}, "did you mean 'second/relu'"),
        ({"placement": {"Softmax": "cpu"}}, "its op types are Conv"),
        ({"placement": {"Conv": "gpu"}}, "no backend 'gpu'"),
        ({"placement": {"Conv": None}}, "dict of names"),
        ({"placement": ["Conv"]}, "dict of names"),
        ({"layout": "NCHW"}, "dict of names"),
        ({"layout": {"cup": "NCHW"}}, "did you mean 'cpu'"),
        ({"layout": {"opencl": "NCHW"}}, "in use are cpu"),
        ({"layout": {"cpu": "CHWN"}}, "NCHW or NHWC"),
        ({"planner": "none"}, "'reuse', 'bump'"),
    ],
)
def test_an_option_that_matches_nothing_is_refused(options, message):
    with pytest.raises(gpurt.InputError, match=message):
        gpurt.Session(two_layers(), ["cpu"], **options)


@pytest.mark.parametrize(
    "statement",
    [
        "If<then_branch = a () => (float[4] t) { BODY }, "
        "else_branch = b () => (float[4] e) { e = Neg(x) }>(yes)",
        "Loop<body = a (int64 i, bool go, float[4] x) => (bool go, float[4] t) { BODY }>"
        "(two, yes, x)",
    ],
)
def test_placing_control_flow_places_what_is_inside(statement):
    op_type, statement = (
        statement.split("<")[0],
        statement.replace("BODY", "s = Softmax(x) t = Exp(s)"),
    )
    model = onnx_model(
        f"(float[4] x) => (float[4] y) {{ y = {statement} }}", yes=np.True_, two=np.int64(2)
    )
    session = gpurt.Session(model, ["cpu"], placement={op_type: "left", "Exp": "right"})
    steps = [step for plan in plans_of(session) for step in plan.steps if step.op != "permute"]
    assert {(step.name, step.backend.name) for step in steps} == {("s", "left"), ("t", "right")}


def test_a_device_is_one_backend_with_or_without_its_number():
    name = require_backend("opencl")
    options = {"placement": {"second": f"{name}:0"}, "layout": {f"{name}:0": "NCHW"}}
    steps = steps_of(two_layers(), [name, f"{name}:0"], **options)
    assert [(step.op, step.backend.name) for step in steps] == [("conv", name)] * 2
    assert steps[0].outputs[0].descriptor.order == (0, 3, 1, 2)
    with pytest.raises(gpurt.InputError, match="two layouts"):
        gpurt.Session(two_layers(), [name], layout={name: "NCHW", f"{name}:0": "NHWC"})


def test_a_frontend_layout_comes_from_the_producer_or_else_the_first_user():
    b = gpurt.GraphBuilder()
    x, other = b.input("x", (1, 4, 4, 4)), b.input("other", (1, 4, 4, 4))
    scaled = b.elementwise("mul", x, 2.0)
    first, second = conv(b, scaled, "NHWC"), conv(b, scaled, "NCHW")
    active = b.elementwise("relu", second)
    third, unrelated = conv(b, active, "NHWC"), b.softmax(other)
    found = frontend_layouts(b.build({"a": first, "b": third, "c": unrelated}))
    names = [found[y].name for y in (x, scaled, first, second, active, third)]
    assert names == ["NHWC", "NHWC", "NHWC", "NCHW", "NCHW", "NHWC"]
    assert other not in found
    assert unrelated not in found


@pytest.mark.parametrize(("layout", "order"), [("NCHW", (0, 1, 2, 3)), ("NHWC", (0, 2, 3, 1))])
def test_a_forced_layout_holds_for_what_a_backend_receives_and_computes(layout, order):
    steps = steps_of(two_layers(), placement={"Relu": "left"}, layout={"left": layout})
    (relu,) = (step for step in steps if step.op == "elementwise" and step.name == "first/relu")
    assert [x.descriptor.order for x in (*relu.inputs, *relu.outputs)] == [order, order]


def test_a_forced_layout_is_not_given_up_to_save_a_permute():
    assert [step.op for step in steps_of(two_layers())] == ["conv", "conv"]
    *_, last_conv, permute = steps_of(two_layers(), layout={"cpu": "NHWC"})
    assert last_conv.outputs[0].descriptor.is_dense
    assert permute.op == "permute"


def test_there_is_one_permute_for_each_backend_and_layout_among_the_users():
    b = gpurt.GraphBuilder()
    shared = b.softmax(b.input("x", (1, 4, 4, 4)))
    users = {f"{name}{i}": name for name in ("left", "right") for i in range(3)}
    outputs = {key: conv(b, shared, "NHWC" if "2" in key else "NCHW", name=key) for key in users}
    del outputs["right2"], users["right2"]
    steps = steps_of(b.build(outputs), placement=users)
    permuted = [step.backend.name for step in steps if step.op == "permute"]
    assert permuted == ["left", "left", "right"]


def test_strides_make_a_permute_between_two_frontend_layouts_needless():
    b = gpurt.GraphBuilder()
    y = b.transpose(conv(b, b.input("x", (1, 4, 4, 4)), "NHWC"), (0, 3, 1, 2))
    assert [step.op for step in steps_of(b.build({"y": conv(b, y)}), ["left"])] == ["conv"] * 2
