"""Building a kvpress press, or the user's own, from a `Spec` and a budget."""

import difflib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import kvpress
from kvpress import BasePress
from torch import Tensor, nn

from tasks.kv.methods.spec import Spec
from tasks.kv.methods.table import METHODS, Trait
from tasks.kv.methods.without_waits import IN_PLACE_OF
from tasks.kv.plugins import resolve


@dataclass(frozen=True)
class Budget:
    factor: float
    prompt_len: int
    layers: int

    @property
    def ratio(self) -> float:
        """kvpress's share removed. It truncates, and 2000 * (1 - 0.8) is 399.99..., hence the nudge."""
        return max(0.0, 1 - 1 / self.factor - 1e-9)

    def as_argument(self, name: str) -> Any:
        special = {
            "compression_factor": int(self.factor) if self.factor == int(self.factor) else self.factor,
            "compression_ratios": [self.ratio] * self.layers,
            "target_size": max(1, int(self.prompt_len * (1 - self.ratio))),
        }
        return special.get(name, self.ratio)


@dataclass
class ModulePress(BasePress):
    """Adapts a module or function that maps (keys, values) to shorter (keys, values)."""

    compressor: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

    def post_init_from_model(self, model: Any) -> None:
        if isinstance(self.compressor, nn.Module):
            self.compressor.to(model.device, model.dtype).eval()

    def compress(
        self, module: Any, hidden_states: Any, keys: Tensor, values: Tensor, attentions: Any, kwargs: dict
    ) -> tuple[Tensor, Tensor]:
        return self.compressor(keys, values)


def build_press(spec: Spec, budget: Budget | None) -> BasePress:
    entry = METHODS.get(spec.name)
    factory = getattr(kvpress, entry.target) if entry else resolve(spec.name)
    if entry:
        factory = IN_PLACE_OF.get(factory, factory)
    accepted = inspect.signature(factory).parameters
    arguments = spec.with_defaults()
    if entry:
        slot = entry.budget
    else:
        slot = next(
            (name for name in ("compression_ratio", "compression_factor", "press") if name in accepted), None
        )
    for name, value in arguments.items():
        arguments[name] = _build_inner(value, budget if name in (slot, "decoding_press") else None)
    if budget and slot and slot not in arguments and slot != "press":
        arguments[slot] = budget.as_argument(slot)

    # kvpress finds Finch's question by a delimiter token; here it is the last `window_size` tokens.
    window = arguments.pop("window_size", 32) if factory is kvpress.FinchPress else None
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        for name in arguments.keys() - accepted.keys():
            hint = difflib.get_close_matches(name, accepted, n=1) or list(accepted)
            raise ValueError(f"method {spec.name} has no argument {name!r}; try {', '.join(hint)}")
    try:
        press = factory(**arguments)
    except (AssertionError, TypeError) as error:
        raise ValueError(f"method {spec}: {error}") from error
    if window is not None:
        press.window_size = window
    if not callable(press):
        raise ValueError(f"method {spec.name} is neither a kvpress press nor a module")
    return press if isinstance(press, BasePress) else ModulePress(press)


def _build_inner(value: Any, budget: Budget | None) -> Any:
    if isinstance(value, Spec):
        return build_press(value, budget)
    if not isinstance(value, list):
        return value
    # Presses in a row multiply their factors, so each takes an equal root.
    sharing = sum(isinstance(item, Spec) and item.takes_budget for item in value)
    share = replace(budget, factor=budget.factor ** (1 / sharing)) if budget and sharing else None
    return [_build_inner(item, share) for item in value]


def parts(press: BasePress | None) -> Iterator[Any]:
    """`press` and every press inside it."""
    if press is None:
        return
    yield press
    for value in vars(press).values():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, BasePress):
                yield from parts(item)


def traits_of(press: BasePress) -> Trait:
    """Judged by class, so that the user's subclass or wrapper of a known press is handled like it."""
    traits = Trait.NONE
    for part in parts(press):
        for entry in METHODS.values():
            if isinstance(part, getattr(kvpress, entry.target, ())):
                traits |= entry.traits
        if isinstance(part, kvpress.FinchPress) and part.rerotate_keys:
            traits |= Trait.RENUMBERS
        if isinstance(part, kvpress.DMSPress) and part.decoding:
            traits |= Trait.DECODES
    layer_by_layer = (BasePress, kvpress.FinchPress, kvpress.DecodingPress, kvpress.PrefillDecodingPress)
    if all(type(press).__call__ is not known.__call__ for known in layer_by_layer):
        traits |= Trait.REPLAYS | Trait.ONE_ROW
    return traits
