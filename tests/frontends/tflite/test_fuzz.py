"""Seeded damage to models of every operator: each loads and runs, or raises gpurt.Error.

For a longer search: python -m tests.frontends.tflite.test_fuzz FIRST_SEED COUNT
"""

import contextlib
import resource
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np

import gpurt
from tests.frontends.tflite import (
    test_detection,
    test_files,
    test_integer_lstm,
    test_plain_operators,
    test_programs,
    test_quantized_operators,
    test_schema_fields,
)
from tests.tflite_support import packed, schema, tflite_file

MEMORY_CAP = 3 << 30
LARGEST_RUN = 1 << 16  # elements of an input
NUMBERS = (0, 0, 1, -1, 2, 3, 4, 7, -2, 9, 127, 2**16, 2**31 - 1, -(2**31))
SCALES = (0.0, -1.0, 1e-45, 1e-20, 1e20, 3e38, np.inf, np.nan)


def originals():
    makers, draw = test_quantized_operators.MAKERS, test_quantized_operators.Draw
    graphs = [make(op_type, draw(dtype, 1)) for (op_type, dtype), make in makers.items()]
    graphs += [*test_plain_operators.GRAPHS, *test_programs.SPARSE.values()]
    graphs += [test_integer_lstm.lstm(form, 3) for form in test_integer_lstm.FORMS]
    graphs += [test_detection.detector(count=9, use_regular_nms=mode) for mode in (False, True)]
    nested = tflite_file(test_programs.composite(1), test_programs.unary_graph("NEG"))
    return [
        *map(tflite_file, graphs),
        nested,
        test_programs.streaming_model(),
        test_schema_fields.int4_dense(),
    ]


def with_damaged_bytes(content, random):
    damaged = bytearray(content)
    for at in random.integers(8, len(content), random.integers(1, 4)):
        damaged[at] = random.choice([0, 1, 255, 128, random.integers(256)])
    return bytes(damaged)


def fields_of(table):
    """Every number and list of numbers within, as (owner, name)."""
    for name, value in vars(table).items():
        parts = value if isinstance(value, list) else [value]
        if parts and hasattr(parts[0], "Pack"):
            yield from (found for part in parts for found in fields_of(part))
        elif isinstance(value, int | float | np.ndarray):
            yield table, name


def with_a_damaged_field(content, random):
    model = schema.ModelT.InitFromPackedBuf(content)
    fields = list(fields_of(model))
    owner, name = fields[random.integers(len(fields))]
    value = getattr(owner, name)
    if isinstance(value, np.ndarray):
        words = value.view(np.int32) if name == "data" and value.size % 4 == 0 else value
        words = np.resize(words, max(words.size + random.choice([0, 0, -1, 1, -99]), 0))
        if words.size and random.random() < 0.8:
            number = random.choice(SCALES if words.dtype.kind == "f" else NUMBERS)
            words[random.integers(words.size)] = number.astype(words.dtype)
        setattr(owner, name, words.view(value.dtype))
    else:
        setattr(owner, name, random.choice(SCALES if isinstance(value, float) else NUMBERS).item())
    with contextlib.suppress(TypeError):  # the number does not fit the field
        return packed(model)
    return content


def load_and_run(content):
    session = gpurt.Session(content, ["cpu"])
    shapes = {x: [1 if size is None else size for size in x.shape] for x in session.inputs}
    if all(np.prod(shape, dtype=float) <= LARGEST_RUN for shape in shapes.values()):
        session.run({x.name: np.ones(shape, x.dtype) for x, shape in shapes.items()})


def main(first_seed, count):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    files, refused, crashed = originals(), 0, 0
    for seed in range(first_seed, first_seed + count):
        random = np.random.default_rng(seed)
        damage = with_damaged_bytes if random.random() < 0.3 else with_a_damaged_field
        content = damage(files[seed % len(files)], random)
        if seed % 16 == 0:
            content = with_damaged_bytes(test_files.zipped(test_files.package()), random)
        try:
            load_and_run(content)
        except gpurt.Error:
            refused += 1
        except Exception:
            crashed += 1
            print(f"seed {seed}: {traceback.format_exc(limit=-3)}", flush=True)
    print(f"{refused} of {count} were refused")
    return int(crashed > 0 or not count / 10 < refused < count)


def test_damaged_models_load_or_raise_an_error():
    command = [sys.executable, "-m", "tests.frontends.tflite.test_fuzz", "0", "2000"]
    root = Path(__file__).parents[3]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
