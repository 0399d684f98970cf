"""What `Kernel.validate` and `Kernel.tune` give. Each prints as a summary."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from gpurt.errors import printable_lines
from gpurt.text import aligned, listed
from gpurt.user_kernels.definition import name_of
from gpurt.validation.tolerance import Fault

_SHOWN = 5
_LINES_OF_A_MESSAGE = 12


@dataclass(frozen=True)
class Outcome:
    """Of one configuration on one case. One that cannot be compiled or launched is refused."""

    configuration: dict[str, Any]
    case: str
    status: Literal["passed", "failed", "refused"]
    message: str = ""
    fault: Fault | None = None
    tolerance_used: float = 0.0  # by the worst element, on the case's own values


@dataclass(frozen=True)
class KernelValidation:
    kernel: str
    device: str
    outcomes: list[Outcome]
    tried: list[str]
    not_tried: list[str]
    warnings: list[str]

    @property
    def failures(self) -> list[Outcome]:
        return [x for x in self.outcomes if x.status == "failed"]

    @property
    def unserved(self) -> list[str]:
        """The cases that no configuration could run."""
        served = {x.case for x in self.outcomes if x.status != "refused"}
        return list(dict.fromkeys(x.case for x in self.outcomes if x.case not in served))

    @property
    def ok(self) -> bool:
        return not self.failures and not self.unserved

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        ran = _names([x for x in self.outcomes if x.status != "refused"])
        where, cases = f"{self.kernel} on {self.device}", len({x.case for x in self.outcomes})
        if self.failures:
            lines = [f"FAIL: {len(_names(self.failures))} of {_count(ran)} of {where}"]
        elif self.unserved:
            lines = [f"FAIL: no configuration of {where} runs {self.unserved[0]}"]
        else:
            lines = [f"PASS: {_count(ran)} of {where}, on {cases} case{'s' * (cases != 1)}"]
        lines += [*problems(self.outcomes), *(f"warning: {x}" for x in self.warnings)]
        if self.ok:
            left = f"; not tried: {', '.join(self.not_tried)}" * bool(self.not_tried)
            worst = max(self.outcomes, key=lambda x: x.tolerance_used)
            lines.append(f"tried: {', '.join(self.tried)}{left}")
            lines.append(f"it uses at most {worst.tolerance_used:.0%} of its tolerance")
        return printable_lines("\n".join(lines))

    __repr__ = __str__


def _names(outcomes: Sequence[Outcome]) -> list[str]:
    return list(dict.fromkeys(name_of(x.configuration) for x in outcomes))


def _count(names: Sequence[str]) -> str:
    return f"{len(names)} configuration{'s' * (len(names) != 1)}"


def problems(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Configurations with the same message share their lines."""
    for status, verb in (("failed", "failed"), ("refused", "cannot run")):
        alike: dict[str, list[Outcome]] = {}
        for x in (x for x in outcomes if x.status == status):
            alike.setdefault(x.message, []).append(x)
        for message, group in list(alike.items())[:_SHOWN]:
            which = listed(_names(group)) if group[0].configuration else "it"
            yield f"{which} {verb} on {group[0].case}:"
            lines = [f"  {line}" for line in message.splitlines() if line.strip()]
            yield from lines[:_LINES_OF_A_MESSAGE]
        if more := _names([x for group in list(alike.values())[_SHOWN:] for x in group]):
            yield f"and {listed(more)} {verb} too"


@dataclass(frozen=True)
class Timing:
    configuration: dict[str, Any]
    case: str
    median_us: float
    min_us: float
    spread_us: float  # from the first quartile to the third


@dataclass(frozen=True)
class Tuning:
    validation: KernelValidation
    cache: str
    timings: list[Timing]  # by case, the fastest first

    @property
    def winners(self) -> dict[str, dict[str, Any]]:
        """For each case that some configuration passes."""
        cases = dict.fromkeys(x.case for x in self.timings)
        return {c: next(x.configuration for x in self.timings if x.case == c) for c in cases}

    @property
    def best(self) -> dict[str, Any] | None:
        """The winner of the case that takes longest."""
        fastest = {x.case: x for x in reversed(self.timings)}.values()
        return max(fastest, key=lambda x: x.median_us).configuration if fastest else None

    @property
    def ok(self) -> bool:
        """Whether every case has a winner."""
        return all(x.case in self.winners for x in self.validation.outcomes)

    def as_dict(self) -> dict[str, Any]:
        left = [x for x in self.validation.outcomes if x.status != "passed"]
        return {
            "name": self.validation.kernel,
            "device": self.validation.device,
            "ok": self.ok,
            "cache": self.cache,
            "winners": self.winners,
            "timings": list(map(asdict, self.timings)),
            "not_timed": [{k: x for k, x in asdict(one).items() if k != "fault"} for one in left],
        }

    def __str__(self) -> str:
        validation, parts = self.validation, []
        for case in dict.fromkeys(x.case for x in validation.outcomes):
            parts.append(f"{validation.kernel} on {validation.device}, {self.cache} caches: {case}")
            header = ("configuration", "median us", "spread", "min us", "ratio", "")
            parts += [aligned(header, self._rows(case), numeric=range(1, 5)), ""]
        parts += [*problems(validation.outcomes), *(f"warning: {x}" for x in validation.warnings)]
        parts += ["FAIL: a case has no configuration that passes"] * (not self.ok)
        return printable_lines("\n".join(parts).rstrip())

    def __repr__(self) -> str:
        return f"Tuning(best={self.best})"

    def _rows(self, case: str) -> Iterator[list[str]]:
        own = [x for x in self.timings if x.case == case]
        for x in own:
            best, median = own[0], max(x.median_us, 1e-9)
            is_tied = x.median_us - best.median_us <= (x.spread_us + best.spread_us) / 2
            yield [
                name_of(x.configuration),
                *(f"{median:,.2f}", f"{x.spread_us / median:.1%}", f"{x.min_us:,.2f}"),
                f"{median / max(best.median_us, 1e-9):.2f}x",
                "kept" if x is best else "within the noise of the best" * is_tied,
            ]
        timed = [x.configuration for x in own]
        for one in self.validation.outcomes:
            if one.case == case and one.configuration not in timed:
                why: str = one.fault.kind if one.fault else "cannot run"
                why = "fails on another case" if one.status == "passed" else why
                yield [name_of(one.configuration), "", "", "", "", why]
