"""Makes pyopencl's kernel objects cheap, because gpurt has one for every launch.

pyopencl generates Python code for each kernel object, and files it in `linecache` under the first
free name. That memory is never freed, and the search for a name takes quadratic time.
"""

from typing import Any

from pyopencl import invoker

_generate = invoker.generate_enqueue_and_set_args
_generated: dict[str, Any] = {}


def _generate_once(*arguments: Any, **keywords: Any) -> Any:
    key = repr((arguments, keywords))
    if key not in _generated:
        _generated[key] = _generate(*arguments, **keywords)
    return _generated[key]


def share_invokers() -> None:
    invoker.generate_enqueue_and_set_args = _generate_once
