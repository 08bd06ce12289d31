"""The strategies, and which options choose each."""

from orchestrator.plan.options import Options
from orchestrator.strategies.bisect import BisectStrategy
from orchestrator.strategies.grid import GridStrategy
from orchestrator.strategies.largest import LargestStrategy
from orchestrator.strategies.race import RaceStrategy
from orchestrator.strategies.search.strategy import SearchStrategy
from orchestrator.strategies.search.tune import TuneStrategy
from orchestrator.strategies.strategy import Strategy

STRATEGIES: dict[str, type[Strategy]] = {  # by option. The first that is given decides
    "bisect": BisectStrategy,
    "largest": LargestStrategy,
    "tune": TuneStrategy,
    "search": SearchStrategy,
    "best": RaceStrategy,
}


def strategy_of(options: Options) -> Strategy:
    """Return the strategy that the options ask for, once it has checked them."""
    strategy = next((one for name, one in STRATEGIES.items() if getattr(options, name)), GridStrategy)(
        options
    )
    strategy.check_options()
    return strategy
