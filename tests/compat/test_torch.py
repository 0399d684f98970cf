"""PyTorch modules, through torch.compile and through gpurt.compat.torch.compile."""

import copy
import functools
import gc
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import gpurt
from gpurt import InputError, ModelError, UnsupportedError

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn = torch.nn

NUMPY = {"backends": ["cpu"]}


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def sessions(monkeypatch):
    """Weak references to those that are made."""
    made, original = [], gpurt.Session.__init__

    @functools.wraps(original)
    def noting(self, *arguments, **options):
        original(self, *arguments, **options)
        made.append(weakref.ref(self))

    monkeypatch.setattr(gpurt.Session, "__init__", noting)
    return made


def dynamo(module, examples=None, dynamic=None, **options):
    return torch.compile(module, backend="gpurt", dynamic=dynamic, options=options or NUMPY)


def whole(module, examples, **options):
    return gpurt.compat.torch.compile(module, examples, **(options or NUMPY))


both = pytest.mark.parametrize("compiled", [dynamo, whole])


def module_of(function):
    class Module(nn.Module):
        def forward(self, *arguments, **keywords):
            return function(*arguments, **keywords)

    return Module().eval()


def convnet():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
    model[1].running_mean.normal_()
    return model.eval()


def assert_agree(fast, module, *arguments, **keywords):
    with torch.no_grad():
        torch.testing.assert_close(fast(*arguments, **keywords), module(*arguments, **keywords))


@both
def test_a_network_gives_pytorchs_answers_from_frozen_weights(compiled, backend, sessions):
    model, x = convnet(), torch.randn(2, 3, 8, 8)
    fast = compiled(model, x, backends=[backend])
    assert_agree(fast, model, x)
    assert_agree(fast, model, torch.randn(2, 3, 8, 8).transpose(2, 3).contiguous())
    (session,) = (made() for made in sessions)
    assert [info.shape for info in session.inputs] == [(2, 3, 8, 8)]


class Pair(NamedTuple):
    total: object
    rest: object


@both
def test_structures_come_and_go(compiled):
    def function(x, more, *, scale, shift=None):
        return {"pair": Pair(x + more["b"][0], [x * scale, None, 3]), "flag": x > more["a"]}

    model, x = module_of(function), torch.randn(3)
    more = {"a": torch.randn(3), "b": [torch.randn(3)]}
    fast = compiled(module_of(lambda x, more, scale: function(x, more, scale=scale)), (x, more, 2))
    assert_agree(fast, lambda *given: model(*given[:2], scale=given[2]), x, more, 2)
    assert isinstance(fast(x, more, 2)["pair"], Pair)
    assert_agree(fast, lambda x, **keywords: model(x, **keywords), x, scale=5, more=more)


def swap_data(model):
    model[1].running_mean.data, model[1].bias.data = model[1].bias.data, model[1].running_mean.data


CHANGES = {
    "in place": lambda m: m[0].weight.mul_(2),
    "in place through data": lambda m: m[0].weight.data.mul_(2),
    "in place through numpy": lambda m: m[0].bias.detach().numpy().fill(1),
    "a buffer": lambda m: m[1].running_var.add_(1),
    "new data": lambda m: setattr(m[0].bias, "data", torch.randn(4)),
    "a view of its data": lambda m: setattr(m[0].weight, "data", m[0].weight.data.transpose(2, 3)),
    "swapped data": swap_data,
    "a new parameter": lambda m: setattr(m[0], "bias", nn.Parameter(torch.randn(4))),
    "a new submodule": lambda m: m.__setitem__(2, nn.Tanh().eval()),
    "an attribute": lambda m: setattr(m[1], "eps", 0.5),
    "load_state_dict": lambda m: m.load_state_dict(convnet().state_dict()),
    "assigned state": lambda m: m.load_state_dict(convnet().state_dict(), assign=True),
    "to and back": lambda m: m.to(torch.bfloat16).to(torch.float32),
}


@pytest.mark.parametrize(
    ("compiled", "names"),
    [
        (dynamo, CHANGES),
        (whole, [name for name in CHANGES if name.startswith(("a n", "an", "to"))]),
    ],
)
def test_every_change_to_a_module_is_followed(compiled, names):
    model, x = convnet(), torch.randn(2, 3, 5, 5)
    fast = compiled(model, x)
    with torch.no_grad():
        before = fast(x)
        for name in names:
            CHANGES[name](model)
            after = fast(x)
            assert not torch.equal(after, before), name
            torch.testing.assert_close(after, model(x), msg=name)
            before = after


@both
def test_touching_the_weights_without_changing_them_compiles_nothing(compiled, sessions):
    model, x = convnet(), torch.randn(2, 3, 5, 5)
    fast, address = compiled(model, x), model[0].weight.data_ptr()
    assert_agree(fast, model, x)
    model.load_state_dict(copy.deepcopy(model).state_dict())
    model.eval()
    assert model.to("cpu")[0].weight.data_ptr() == address
    assert_agree(fast, model, x)
    assert len(sessions) == 1
    model[0].weight.data.neg_()
    assert_agree(fast, model, x)


def test_weights_may_change_their_type_while_the_inputs_keep_theirs():
    model, ids = nn.Embedding(3, 2).eval(), torch.tensor([2, 0])
    fast = whole(model, ids)
    assert_agree(fast, model.half(), ids)


def test_a_graph_without_inputs_and_a_helper_that_eval_does_not_reach():
    helper = nn.Tanh()
    assert_agree(dynamo(lambda: helper(torch.arange(3.0))), lambda: torch.arange(3.0).tanh())


def test_state_in_attributes_needs_dynamo():
    class Summing(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = torch.zeros(2)

        def forward(self, x):
            self.total = self.total + x
            return -self.total

    model, x = Summing().eval(), torch.ones(2)
    with pytest.raises(InputError, match="assigns to 'total'"):
        whole(model, x)
    assert [dynamo(model)(x)[0].item() for _ in range(3)] == [-1, -2, -3]


def test_a_norm_may_use_the_batchs_statistics_but_not_keep_them():
    model, x = nn.BatchNorm1d(3, track_running_stats=False).eval(), torch.randn(4, 3) + 1
    assert_agree(dynamo(model), model, x)
    fast = dynamo(lambda *given: nn.functional.batch_norm(*given, training=True))
    with pytest.raises(UnsupportedError, match="updates its statistics"):
        fast(x, torch.zeros(3), torch.ones(3))


def test_a_change_is_seen_by_each_of_two_compilations():
    model, x = nn.Linear(2, 2).eval(), torch.randn(2)
    first, second = whole(model, x), whole(model, x)
    model.weight.data.neg_()
    assert_agree(first, model, x)
    assert_agree(second, model, x)


def test_weights_in_numpys_memory_or_in_a_mapped_file_are_watched_too(tmp_path, caplog):
    model, x, bias = nn.Linear(200, 200).eval(), torch.randn(200), np.zeros(200, np.float32)
    torch.save(model.state_dict(), tmp_path / "weights")
    model.load_state_dict(torch.load(tmp_path / "weights", mmap=True), assign=True)
    model.bias = nn.Parameter(torch.from_numpy(bias))
    fast = whole(model, x)
    assert "every call compares" not in caplog.text
    for change in (lambda: bias.fill(1), model.weight.data.neg_):
        assert_agree(fast, model, x)
        change()
    assert_agree(fast, model, x)


def test_a_numpy_view_may_write_long_after_it_was_taken():
    model, x = nn.Linear(2, 2).eval(), torch.randn(2)
    early = model.bias.detach().numpy()
    fast = whole(model, x)
    late = model.weight.detach().numpy()
    for view in (late, early):
        assert_agree(fast, model, x)
        view.fill(3)
        assert_agree(fast, model, x)


def test_two_instances_of_a_class_keep_their_own_weights_and_free_their_sessions(sessions):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 3)

        def forward(self, x):
            return self.layer(x).relu()

    models, x = [Net().eval(), Net().eval()], torch.randn(2, 3)
    for model in models * 2:
        assert_agree(dynamo(model), model, x)
    assert len(sessions) == 2
    del model, models[1]
    gc.collect()
    assert [made() is None for made in sessions] == [False, True]


@both
def test_training_mode_is_refused_whenever_it_is_entered(compiled):
    model, x = nn.Sequential(nn.Linear(2, 2)), torch.randn(2)
    with pytest.raises(InputError, match=r"Sequential is in training mode.*\.eval\(\)"):
        compiled(model, x)(x)
    fast = compiled(model.eval(), x)
    assert_agree(fast, model, x)
    model[0].train()
    with torch.no_grad(), pytest.raises(InputError, match="Linear is in training mode"):
        fast(x)
    assert_agree(fast, model.eval(), x)


@both
def test_eval_mode_runs_without_no_grad_and_only_backward_fails(compiled):
    model, x = nn.Linear(2, 2).eval(), torch.randn(2, requires_grad=True)
    with torch.inference_mode():
        fast, made_within = compiled(model, x), nn.Linear(2, 2).eval()
        assert_agree(compiled(made_within, x), made_within, x)
    torch.testing.assert_close(y := fast(x).relu_(), model(x).relu())
    with pytest.raises(UnsupportedError, match="no backward pass"):
        (y + x).sum().backward()
    with torch.inference_mode():
        torch.testing.assert_close(fast(torch.ones(2)), model(torch.ones(2)))
    model.requires_grad_(False)
    assert not fast(x.detach()).requires_grad


def test_graph_breaks_make_a_session_for_each_part(sessions):
    first, second = nn.Linear(3, 3).eval(), nn.Linear(3, 3).eval()

    def function(x):
        y = first(x).t()
        torch._dynamo.graph_break()
        y[0].add_(1)
        y = y.t().view(-1, 3)
        return second(y) if x.sum() > 0 else y - 1

    fast = dynamo(function)
    for x in (torch.ones(2, 3), -torch.ones(2, 3)):
        assert_agree(fast, function, x)
    assert len(sessions) == 4


@both
def test_an_axis_that_varies_becomes_a_dim(compiled, sessions):
    model = module_of(lambda x: (x.reshape(x.shape[0] * 2, -1).softmax(0), x.shape[0] + 1))
    fast = compiled(model, torch.randn(3, 4))
    for rows in (3, 5, 7, 40, 2):
        assert_agree(fast, model, torch.randn(rows, 4))
    assert len(sessions) == 2
    assert sessions[1]().inputs[0].static_shape is None
    assert_agree(fast, model, torch.randn(1, 4))


def test_a_branch_on_an_open_size_is_guarded(sessions):
    model, x = module_of(lambda x, y: x + y if x.shape[0] > 4 else x - y), torch.randn(3)
    torch._dynamo.mark_dynamic(x, 0)
    fast = whole(model, (x, x))
    for size in (3, 4, 2, 5, 9):
        assert_agree(fast, model, torch.randn(size), torch.randn(size))
    assert len(sessions) == 2


def test_max_shapes_opens_the_axes_that_differ(sessions):
    model = nn.Linear(4, 2).eval()
    fast = whole(model, torch.randn(2, 4), max_shapes={"input": (8, 4)}, **NUMPY)
    for rows in (8, 3, 20):
        assert_agree(fast, model, torch.randn(rows, 4))
    assert len(sessions) == 1
    with pytest.raises(InputError, match="needs a size of 2 or more"):
        whole(model, torch.randn(1, 4), max_shapes={"input": (8, 4)})


def test_integers_are_inputs_and_floats_are_followed(sessions):
    def function(x, count, scale):
        return (x[:count] + count) * scale, count * 2

    fast, x = dynamo(function, dynamic=True), torch.randn(9)
    for count in (2, 3, 7):
        assert_agree(fast, function, x, count, 0.5)
    assert len(sessions) == 1
    assert_agree(fast, function, x, 3, 1.5)


@both
def test_inputs_and_buffers_that_the_model_changes_are_written_back(compiled, sessions):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(1))

        def forward(self, x, y):
            self.count.add_(1)
            x[1:].mul_(y[1:])
            return x + self.count

    model, given = Counting().eval(), torch.randn(4, 2)
    reference, expected = copy.deepcopy(model), given.clone()
    fast, y = compiled(model, (given[:, 0], given[:, 1])), torch.randn(4)
    for _ in range(3):
        torch.testing.assert_close(fast(given[:, 0], y), reference(expected[:, 0], y))
    torch.testing.assert_close((given, model.count), (expected, reference.count))
    assert len(sessions) == 1
    with pytest.raises(InputError, match="shares its memory"):
        fast(given[:, 0], given[:, 1])


@both
def test_outputs_share_memory_where_pytorchs_do_and_nowhere_else(compiled):
    def function(x):
        y = x + 1
        return x, x[1:].t(), y, y[0], x + 1, (x * 2).t()

    def sharing(x, outputs):
        memories = [y.untyped_storage().data_ptr() for y in (x, *outputs)]
        return [memories.index(memory) for memory in memories], [y.stride() for y in outputs]

    x = torch.randn(3, 2)
    fast = compiled(module_of(function), x)
    outputs = fast(x)
    fast(torch.randn(3, 2))
    torch.testing.assert_close(outputs, function(x))
    assert sharing(x, outputs) == sharing(x, function(x))


@both
def test_inputs_may_have_any_strides(compiled):
    model, x = nn.Linear(3, 2).eval(), torch.randn(3, 3)
    fast = compiled(model, x)
    for given in (x.t(), torch.randn(3, 6)[:, ::2], x[:1].expand(3, 3)):
        assert_agree(fast, model, given)


@both
def test_bfloat16_and_autocast(compiled):
    model, x = nn.Linear(8, 4).eval(), torch.randn(2, 8)
    fast = compiled(model, x)
    assert_agree(fast, model, x)
    with torch.autocast("cpu", torch.bfloat16):
        assert fast(x).dtype == torch.bfloat16
        assert_agree(fast, model, x)
    model.bfloat16()
    assert_agree(fast, model, x.bfloat16())


def test_what_a_graph_does_beside_its_outputs_still_happens():
    def function(x):
        torch._assert_async(x.min() > 0, "not positive")
        torch.set_grad_enabled(False)
        return x.log()

    fast = dynamo(function)
    with torch.enable_grad():
        fast(torch.ones(2))
        assert not torch.is_grad_enabled()
    with torch.enable_grad(), pytest.raises(RuntimeError, match="not positive"):
        fast(-torch.ones(2))


def test_the_fused_paths_of_nns_transformer_layers():
    options = {"dim_feedforward": 16, "batch_first": True}
    first = nn.TransformerEncoderLayer(8, 2, **options).eval()
    second = nn.TransformerEncoderLayer(8, 2, activation="gelu", norm_first=True, **options).eval()
    attention = nn.MultiheadAttention(8, 2, batch_first=True).eval()

    def function(x, padding, causal):
        x = second(first(x, src_key_padding_mask=padding), src_mask=causal)
        return attention(x, x, x, padding, attn_mask=causal), attention(x, x, x, need_weights=False)

    padding, causal = torch.arange(5) > torch.tensor([[2], [4]]), torch.ones(5, 5).triu(1).bool()
    assert_agree(dynamo(function), function, torch.randn(2, 5, 8), padding, causal)


def test_mistakes_get_clear_errors():
    model, x = nn.Linear(2, 2).eval(), torch.randn(2)
    branching = module_of(lambda x: x + 1 if x.sum() > 0 else x)
    for error, words, attempt in [
        (ModelError, "PyTorch module; run it with torch.compile", lambda: gpurt.Session(model)),
        (InputError, "must be a torch.nn.Module", lambda: whole(abs, x)),
        (InputError, "needs example inputs", lambda: gpurt.validate(model)),
        (InputError, "do not fit the module's forward", lambda: whole(model, (x, x))),
        (InputError, "did you mean 'precision'", lambda: whole(model, x, precison="fp16")),
        (InputError, "'max_shapes' does not apply", lambda: dynamo(model, max_shapes={})(x)),
        (
            InputError,
            "Inductor's",
            lambda: torch.compile(model, backend="gpurt", mode="max-autotune")(x),
        ),
        (InputError, "returns a object", lambda: whole(module_of(lambda x: (-x, object())), x)),
        (InputError, "changes a list", lambda: whole(module_of(lambda xs: xs.pop()), ([x],))),
        (UnsupportedError, "complex tensor", lambda: dynamo(lambda x: torch.fft.rfft(x))(x)),
        (UnsupportedError, "PyTorch cannot export", lambda: whole(branching, x)),
    ]:
        with pytest.raises(error, match=words):
            attempt()


def test_the_tools_take_a_module_and_name_its_parts():
    model = nn.Sequential()
    model.add_module("stem", convnet())
    model.add_module("head", nn.Linear(3, 2))
    x = torch.randn(1, 3, 5, 5)
    expect = {"output.0": model.eval()(x).detach().numpy()}
    validation = gpurt.validate(model, (x,), expect=expect, quick=True, **NUMPY)
    profile = gpurt.profile(model, {"input": x}, keep_fp32=["head/MatMul"], **NUMPY)
    assert validation.ok
    for steps in (validation.steps, profile.steps):
        assert {"stem.0/Conv", "head/MatMul"} <= {step.name for step in steps}
