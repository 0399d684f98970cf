"""gpurt bench"""

import math
import statistics
import time
from typing import Annotated

from typer import Option

from gpurt.cli.app import command
from gpurt.cli.options import ModelOptions
from gpurt.cli.output import print_json


@command
def bench(
    options: ModelOptions,
    runs: Annotated[int | None, Option(min=1, help="By default, a second's worth.")] = None,
) -> None:
    """Time a model: loading, on the device, and from numpy to numpy by the host's phases."""
    from gpurt.profiling import latency
    from gpurt.profiling.timeline import time_runs

    began = time.perf_counter()
    with options.open_session() as session:
        load_s = time.perf_counter() - began
        feeds = options.feeds(session)
        load_s += latency.end_to_end_seconds(session, feeds)  # dynamic shapes compile here
        runs = runs or latency.runs_within(1.0, session, feeds)
        device_ms = latency.median_ms(latency.device_seconds, session, feeds, runs)
        timed = time_runs(session, feeds, runs, math.inf)
        end_to_end_ms = statistics.median(timed.end_to_end_us) / 1e3
        device = latency.devices_used(session, feeds)
    if options.json:
        figures = {"device_ms": device_ms, "end_to_end_ms": end_to_end_ms, "load_s": load_s}
        print_json({**figures, "runs": runs, "device": device, "host": timed.host_us})
        return
    print(f"device      {device}")
    print(f"load        {load_s:.2f} s, with the first run")
    print(f"on device   {device_ms:.3f} ms, median of {runs}")
    print(f"end to end  {end_to_end_ms:.3f} ms, numpy to numpy")
    for phase, us in timed.host_us.items():
        print(f"  {phase:<10}{us / 1e3:.3f} ms")
