"""Random operators, by their distributions and by what must and must not repeat."""

import numpy as np
import pytest
from scipy import stats

import gpurt
import gpurt.compat.onnxruntime as ort
from gpurt.ops.random import Keys
from tests.support import onnx_model

PAIR = """(float[n, m] x) => (float[n, m] a, float[n, m] b) {
    a = RandomNormalLike <mean = 3.0, scale = 2.0> (x)
    b = RandomUniformLike <low = -1.0, high = 3.0> (x)
}"""
X = {"x": np.zeros((200, 250), np.float32)}


@pytest.fixture(autouse=True)
def _fixed_seed(monkeypatch):
    monkeypatch.setattr(Keys, "seed", 7)


def test_values_follow_their_distributions_and_are_independent(backend):
    session = gpurt.Session(onnx_model(PAIR), [backend])
    (a, b), (next_a, next_b) = (session.run(X).values() for _ in range(2))
    assert stats.kstest(a.ravel(), stats.norm(3, 2).cdf).pvalue > 1e-3
    assert stats.kstest(b.ravel(), stats.uniform(-1, 4).cdf).pvalue > 1e-3
    series = [a, b, next_a, next_b, np.roll(a, 1), np.roll(b, 1), np.roll(b, 1, 0), abs(a - 3)]
    correlations = np.corrcoef([x.ravel() for x in series]) - np.eye(len(series))
    assert abs(correlations).max() < 4.5 / np.sqrt(a.size)


def test_every_backend_draws_the_same(kernel_backend):
    ours, reference = (gpurt.Session(onnx_model(PAIR), [x]).run(X) for x in (kernel_backend, "cpu"))
    for name, expected in reference.items():
        np.testing.assert_allclose(ours[name], expected, atol=1e-4)


def test_bernoulli_gives_ones_by_their_chances():
    model = onnx_model("(float[n, 3] x) => (int32[n, 3] y) { y = Bernoulli <dtype = 6> (x) }")
    y = gpurt.Session(model, ["cpu"]).run({"x": np.tile(np.float32([0, 0.2, 1]), (9000, 1))})["y"]
    assert y.dtype == np.int32
    assert y.mean(0).tolist() == [0, pytest.approx(0.2, abs=0.02), 1]


def test_multinomial_draws_classes_by_their_chances():
    graph = "(float[2, 3] x) => (int32[2, n] y) { y = Multinomial <sample_size = 9000> (x) }"
    logits = np.float32([[0, np.log(3), -np.inf], [9, 9, 9]])
    y = gpurt.Session(onnx_model(graph), ["cpu"]).run({"x": logits})["y"]
    assert y.dtype == np.int32
    shares = [np.bincount(row, minlength=3) / 9000 for row in y]
    np.testing.assert_allclose(shares, [[0.25, 0.75, 0], [1 / 3] * 3], rtol=0.06)


def test_a_seed_repeats_the_runs_of_another_session():
    model = onnx_model("""() => (float[9] own, float16[9] shared) {
        own = RandomNormal <shape = [9], seed = 1.5> ()
        shared = RandomUniform <shape = [9], dtype = 10> ()
    }""").SerializeToString()

    def draws(seed):
        ort.set_seed(seed)
        session = ort.InferenceSession(model)
        return [np.stack(y) for y in zip(*(session.run(None, {}) for _ in range(2)), strict=True)]

    (own, shared), again, other = draws(1), draws(1), draws(2)
    assert shared.dtype == np.float16
    assert (own[0] != own[1]).all()
    assert (shared == again[1]).all()
    assert (own == other[0]).all()
    assert (shared != other[1]).any()


def test_rounding_never_reaches_the_upper_bound():
    model = onnx_model(
        "() => (float16[?] y) { y = RandomUniform <shape = [50000], dtype = 10> () }"
    )
    assert 0.999 < gpurt.Session(model, ["cpu"]).run({})["y"].max() < 1


def test_each_node_and_each_trip_draws_anew():
    model = onnx_model(
        """() => (float[4] a, float[4] b, float[3, 4] trips) {
        a = RandomUniform <shape = [4]> ()
        b = RandomUniform <shape = [4]> ()
        trips = Loop (three, "") <body = body (int64 i, bool on) => (bool on, float[4] y) {
            y = RandomUniform <shape = [4]> ()
        }>
    }""",
        three=3,
    )
    assert np.unique(np.vstack([*gpurt.Session(model, ["cpu"]).run({}).values()])).size == 20


def test_a_size_that_depends_on_a_draw_agrees_with_it():
    model = onnx_model(
        """(bool flag) => (bool[500] kept, int64[1, n] places) {
        kept, places = If (flag) <then_branch = drawn () => (bool[500] k, int64[1, n] p) {
            y = RandomUniform <shape = [500]> ()
            k = Less (y, half)
            p = NonZero (k)
        }, else_branch = none () => (bool[500] k, int64[1, n] p) {
            k = Less (half, half)
            p = NonZero (k)
        }>
    }""",
        half=np.float32(0.5),
    )
    kept, places = gpurt.Session(model, ["cpu"]).run({"flag": np.array(True)}).values()
    assert places[0].tolist() == np.flatnonzero(kept).tolist()


def test_validation_sees_the_same_draws(kernel_backend):
    assert gpurt.validate(onnx_model(PAIR), X, backends=[kernel_backend]).ok
