"""The guards that watch every sweep."""

from orchestrator.driver.guards.collisions import Collisions
from orchestrator.driver.guards.guard import Guard
from orchestrator.driver.guards.outputs import FirstOccurrences, MissingMetric, OpenChoice, UncomparedOutputs
from orchestrator.driver.guards.places import Consistency, LostSlots, Quarantine
from orchestrator.driver.guards.signals import ShortenedTrials
from orchestrator.driver.guards.time_limit import TimeLimit
from orchestrator.driver.guards.unlike import UnlikeWork
from orchestrator.driver.guards.warm_ups import FirstWarmUp

GUARDS: list[type[Guard]] = [
    Consistency,
    ShortenedTrials,
    FirstOccurrences,
    OpenChoice,
    FirstWarmUp,
    MissingMetric,
    UnlikeWork,
    Quarantine,
    Collisions,
    LostSlots,
    UncomparedOutputs,
    TimeLimit,
]
