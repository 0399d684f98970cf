"""How many plans fifty different requests build, and how closely they match onnxruntime.

python benchmarks/plan_counts.py --minilm MODEL --piper MODEL --detector MODEL --backend opencl

The models are all-MiniLM-L6-v2, any voice of Piper, and UltraFace RFB-320, as ONNX. Plans are
counted on `cpu`, and the first few requests are run on each `--backend` too.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx.compose
import onnx.parser
import onnx.version_converter
import onnxruntime
from PIL import Image

import gpurt

Feeds = dict[str, np.ndarray]
Workload = tuple[onnx.ModelProto, list[Feeds]]

REQUESTS = 50
# Keeps the faces that overlap no better one, and crops and describes each.
PER_BOX = """<ir_version: 7, opset_import: ["": 13]>
per_box (float[1,4420,2] all_scores, float[1,4420,4] all_boxes, float[1] threshold)
    => (float[faces,4] kept, float[faces,3] colours) {
    zero = Constant<value_ints=[0]>() one = Constant<value_ints=[1]>()
    two = Constant<value_int=2>() first = Constant<value_int=0>()
    most = Constant<value_ints=[200]>() overlap = Constant<value_floats=[0.3]>()
    sides = Constant<value_floats=[320.0, 240.0, 320.0, 240.0]>()
    by_class = Transpose<perm=[0,2,1]>(all_scores) faces = Gather<axis=1>(by_class, one)
    chosen = NonMaxSuppression(all_boxes, faces, most, overlap, threshold)
    rows = Gather<axis=1>(chosen, two) images = Gather<axis=1>(chosen, first)
    listed = Squeeze(all_boxes, zero) found = Gather(listed, rows) kept = Mul(found, sides)
    crops = RoiAlign<output_height=7, output_width=7, sampling_ratio=2>(input, kept, images)
    colours = ReduceMean<axes=[2,3], keepdims=0>(crops) }"""


def _sentences(first_id: int, last_id: int, shortest: int, longest: int) -> Iterator[np.ndarray]:
    """Random ids, and no two of one length."""
    random = np.random.default_rng(0)
    for length in random.choice(range(shortest, longest + 1), REQUESTS, replace=False):
        yield random.integers(first_id, last_id, (1, length))


def minilm(path: Path) -> Workload:
    return onnx.load(path), [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        for ids in _sentences(1000, 30000, 3, 128)
    ]


def piper(path: Path) -> Workload:
    without_noise = np.array([0, 1, 0], np.float32)
    return onnx.load(path), [
        {"input": ids, "input_lengths": np.array([ids.size]), "scales": without_noise}
        for ids in _sentences(3, 120, 8, 100)
    ]


def detector(path: Path) -> Workload:
    """Crops of one photo, with thresholds that let from no box to a few hundred through."""
    model, tail = onnx.load(path), onnx.parser.parse_model(PER_BOX)
    del model.graph.input[1:], model.opset_import[1:]  # its weights, and domains that it never uses
    model.ir_version = tail.ir_version
    model = onnx.version_converter.convert_version(model, tail.opset_import[0].version)
    graph = model.graph
    graph.node.extend(
        onnx.helper.make_node("Identity", [y.name], [f"all_{y.name}"]) for y in graph.output
    )
    graph.node.extend(tail.graph.node)
    graph.input.append(tail.graph.input[-1])
    del graph.output[:]
    graph.output.extend(tail.graph.output)
    photo = Image.open(Path(__file__).parents[1] / "examples" / "cat.jpg").convert("RGB")
    random, requests = np.random.default_rng(0), []
    for threshold in random.permutation(np.geomspace(0.06, 0.6, REQUESTS, dtype=np.float32)):
        box = (*random.uniform(0, 0.3, 2) * photo.size, *random.uniform(0.7, 1, 2) * photo.size)
        pixels = np.asarray(photo.resize((320, 240), box=box), np.float32).transpose(2, 0, 1)
        requests.append({"input": (pixels[None] - 127) / 128, "threshold": threshold[None]})
    return model, requests


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return np.inf
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1))


def report(name: str, workload: Workload, backend: str, count: int) -> None:
    model, requests = workload
    oracle = onnxruntime.InferenceSession(model.SerializeToString())
    errors, shapes = [], set()
    with gpurt.Session(model, [backend]) as session:
        for feeds in requests[:count]:
            outputs = list(session.run(feeds).values())
            errors += map(_error, outputs, oracle.run(None, feeds))
            shapes.add(outputs[0].shape)
        segments = [x for x in session._open_runner().segments.all() if x.plan]
    plans = Counter(segment.binding.end for segment in segments)
    pins = {pin for segment in segments for pin in segment.size_class.describe_pins()}
    print(
        f"{name} on {backend}: {count} requests gave {len(shapes)} output shapes;",
        f"plans for each segment {[plans[end] for end in sorted(plans)]};",
        f"worst relative error {np.max(errors):.1e}; pins: {', '.join(pins) or 'none'}",
        flush=True,
    )


def main() -> None:
    workloads: list[Callable[[Path], Workload]] = [minilm, piper, detector]
    parser = argparse.ArgumentParser(description=__doc__)
    for make in workloads:
        parser.add_argument(f"--{make.__name__}", type=Path, metavar="MODEL")
    parser.add_argument("--backend", action="append", default=[])
    parser.add_argument("--few", type=int, default=3, help="how many requests a --backend gets")
    options = parser.parse_args()
    for make in workloads:
        if path := getattr(options, make.__name__):
            workload = make(path)
            report(make.__name__, workload, "cpu", REQUESTS)
            for backend in options.backend:
                report(make.__name__, workload, backend, options.few)


if __name__ == "__main__":
    main()
