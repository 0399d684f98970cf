"""The rates that `gpurt tune --calibrate` has measured, by device and GEMM family."""

import math
from collections.abc import Mapping
from typing import Any

from gpurt.backends.gpu.device import MeasuredRates
from gpurt.backends.measurements import MeasurementFile


def rates_file() -> MeasurementFile:
    return MeasurementFile("rates", 1, _is_valid, by_precision=False)


def frozen(families: Mapping[str, Mapping[str, float]]) -> MeasuredRates:
    return tuple((family, tuple(rates.items())) for family, rates in families.items())


def _is_valid(rates: Any) -> bool:
    return all(0 < rate < math.inf for rate in rates.values())
