"""Several functions as one task, for `orchestrator.ab`. The axis `variant` says which of them runs."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from orchestrator import measure
from orchestrator.errors import BadInput
from orchestrator.measure.checked_calls import NO_INPUTS
from orchestrator.measure.outputs import Tolerance
from orchestrator.measure.timing import check_limits
from orchestrator.model.task import Declaration, declared
from orchestrator.plan.code import is_users

METRIC = "time_ms"
PRECISION = 0.05  # of one process's median; the repeats narrow it further


def timed_variant(
    functions: Mapping[str, Callable[..., Any]], timing: Mapping[str, Any], /, variant: str
) -> dict[str, float]:
    return {METRIC: measure.time(functions[variant], precision=PRECISION, **timing)}


def task_of(functions: Mapping[str, Callable[..., Any]], timing: dict[str, Any]) -> Callable[..., Any]:
    """Return the task that times one of these functions. `timing` holds arguments of `measure.time`."""
    check(functions, timing)
    if timing["inputs"] is None:
        timing = timing | {"inputs": NO_INPUTS, "flush_l2": False}
    needs = next((one for one in map(declared, functions.values()) if one != Declaration()), Declaration())
    if isinstance(needs.env, Mapping):  # so that trials find the modules that this process does
        folders = [path for path in map(os.path.abspath, sys.path) if os.path.isdir(path) and is_users(path)]
        needs = replace(needs, env={"PYTHONPATH": os.pathsep.join(dict.fromkeys(folders)), **needs.env})
    task = partial(timed_variant, dict(functions), timing)
    vars(task).update(__name__="ab", __raysweep__=replace(needs, takes_all_cores=True))
    return task


def check(functions: Mapping[str, Callable[..., Any]], timing: Mapping[str, Any]) -> None:
    try:
        check_limits(timing["mode"], PRECISION, timing["max_seconds"], None, None)
        Tolerance(timing["rtol"], timing["atol"], timing["check"])
    except (TypeError, ValueError) as error:
        raise BadInput(str(error)) from None
    if timing["inputs"] is not None and not callable(timing["inputs"]):
        raise BadInput("inputs= takes a function that makes the arguments, such as lambda: (data.copy(),)")
    for name, function in functions.items() if timing["inputs"] is None else ():
        try:
            inspect.signature(function).bind()
        except TypeError as error:
            raise BadInput(f"{name}= is {error}; give it with inputs=lambda: (...,)") from None
        except ValueError:  # some of Python's own have no signature
            continue


@contextmanager
def sent_as_code(module: str) -> Iterator[None]:
    """Have this module's functions travel as a notebook's do. A trial may be unable to import a test."""
    import cloudpickle

    with ExitStack() as stack:
        if module in sys.modules and module not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[module])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[module])
        yield
