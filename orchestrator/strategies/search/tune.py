"""`--tune`: a search that ends early enough for its race to fit in the time that is given."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from orchestrator.errors import BadInput
from orchestrator.model.columns import LANES
from orchestrator.model.config import Config
from orchestrator.model.plan import FIRST_REPEATS, Plan, Tuning
from orchestrator.model.trial import LONE_SCREENING, TrialSpec
from orchestrator.plan.expand import Expansion
from orchestrator.plan.options import Options, flag
from orchestrator.results.race import FRESH_REPEATS
from orchestrator.results.state import RunState, good
from orchestrator.strategies import screening
from orchestrator.strategies.search.strategy import SearchStrategy

ROUNDS = FIRST_REPEATS + 1  # that a race is given time for
OVERHEAD, OVERHEAD_S = 1.2, 0.1  # of a trial: its comparison, and the driver's steps
MOST_KEPT_BACK = 0.75  # of the time
MOST_FOR_RACES = 1 / 3  # of the time. If they need more, each workload's leader alone is measured
GRACE_S = 1.0  # at least, for screenings that still run when the search is to end
NEARLY = 0.8  # races begin if this share of their time is left, since few need all their rounds


class TuneStrategy(SearchStrategy):
    flag = "--tune"
    most_at_first = 3  # until their time is known

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._seconds = options.tune or 0.0
        self.dry_run_note = f"A model would then choose more configs, for up to {self._seconds:g} s in all."
        self._is_over = False  # for now: a new estimate of the races' time may leave room for more configs
        self._is_racing = False
        self._finalists = 0  # not decided yet

    def check_options(self) -> None:
        if clash := self.options.given & {"repeats", "budget"}:
            raise BadInput(f"--tune decides the repeats and their time, so it takes no {flag(min(clash))}")
        super().check_options()

    def first_plan(self, expansion: Expansion, earlier: Plan | None) -> Plan:
        plan, before = super().first_plan(expansion, earlier), earlier and earlier.tuning
        return self._keeping_back(plan, before.confirming_s if before else 0.0)

    def announcement(self, plan: Plan) -> str:
        return f"Tuning for {self._seconds:g} s"

    def _keeping_back(self, plan: Plan, confirming_s: float) -> Plan:
        """Return the plan with that time for confirming. Races end in time for their winners' repeats."""
        tuning = Tuning(self._seconds, confirming_s)
        fresh = FRESH_REPEATS / (FRESH_REPEATS + screening.FINALISTS * ROUNDS / 2)
        budget = tuning.deadline - min(fresh * tuning.kept_back_s, tuning.deadline / 2)
        return replace(plan, tuning=tuning, policy=replace(plan.policy, budget=budget))

    def _left_s(self) -> float:
        """Return the time until the deadline."""
        assert self.state.plan.tuning
        return self.state.plan.tuning.deadline - self.state.clock()

    def _searching_s(self) -> float:
        """Return how much longer the search may go on."""
        tuning = self.state.plan.tuning
        assert tuning
        kept_back = min(tuning.kept_back_s, MOST_KEPT_BACK * tuning.deadline)
        return tuning.deadline - kept_back - self.state.clock()

    def start(self, state: RunState, notice: Callable[[str], None] = lambda text: None) -> None:
        super().start(state, notice)
        self._is_over = self._searching_s() <= 0

    def configs_left(self) -> int:
        return 0 if self._is_over else min(self.room, max(1, self._fitting()))

    def search_left_s(self) -> float:
        """One that is slow to compile must not take the race's time, if every workload has a leader."""
        if len(self._leaders()) < len(self._chosen):
            return math.inf
        usual_s = (self._lone_s(keys) or 0.0 for keys in self._chosen.values())
        return self._searching_s() + max(GRACE_S, *usual_s)

    def _fitting(self) -> int:
        """Return how many more configs there is time to screen."""
        state = self.state
        times = [trial.slot_s for key in self._drawn for trial in state.screenings(key).values()]
        if not any(times):
            return int(self._searching_s() > 0)
        waiting = len(screening.unscreened(state, list(self._drawn)))
        each_s = OVERHEAD * sum(times) / len(times) / self.slots
        return math.floor(self._searching_s() / each_s) - waiting

    def grow(self, count: int, can_run: Callable[[Mapping[str, Config]], bool]) -> list[str]:
        if self._is_racing:  # a late finalist would start the race again, too late for it to end
            return []
        confirming_s, plan = self._confirming_s(screening.FINALISTS), self.state.plan
        assert plan.tuning
        if confirming_s > MOST_FOR_RACES * plan.tuning.deadline:
            confirming_s = self._confirming_s(1)
        if confirming_s and confirming_s != plan.tuning.confirming_s:
            self.state.plan = self._keeping_back(plan, confirming_s)
        self._is_over = (fitting := self._fitting()) <= 0
        return super().grow(min(count, fitting), can_run)

    def _leaders(self) -> list[str]:
        """Return the best config so far in each workload that has one that works."""
        self._read_results()
        scores = (self._scores_of(workload) for workload in self._chosen)
        best = (min(own, key=own.__getitem__) for own in scores if own)
        return [key for key in best if self._scores[key].miss < math.inf]

    def _lone_s(self, keys: Sequence[str]) -> float | None:
        """Return what a lone trial has taken, for the best of these configs that has had one."""
        for key in sorted(keys, key=lambda key: (key not in self._scores, self._scores.get(key))):
            trials = good(self.state.screenings(key)).values()
            if times := [trial.slot_s for trial in trials if LANES not in trial.columns]:
                return OVERHEAD * min(times) + OVERHEAD_S
        return None

    def _at_once(self) -> int:
        """Return how many trials run at a time once the search is over."""
        return min(self.slots, FIRST_REPEATS * len(self._chosen))

    def _confirming_s(self, finalists: int) -> float:
        """Return the time to measure each leader, or for second screenings, races and winners' repeats."""
        plan, total = self.state.plan, 0.0
        for leader in self._leaders():
            screenings = self.state.ended(leader).values()
            rivals = self._chosen[self._workload(plan.configs[leader])]
            # Those that an earlier start has measured stay in the race.
            runners = max(finalists, len({leader, *filter(self.state.counted, rivals)}))
            own = self._lone_s(rivals) or min(
                trial.columns.get("trial__wall_s") or 0.0 for trial in screenings
            )
            baseline = (self._lone_s([plan.pairs[leader]]) or own) if leader in plan.pairs else 0.0
            if runners > 1:
                total += ROUNDS * (runners * own + baseline) + FRESH_REPEATS * (own + baseline)
            else:
                total += FIRST_REPEATS * (own + baseline)
        total /= self._at_once()
        return total + (self._rescreening_s() if finalists > 1 else 0)

    def _rescreening_s(self) -> float:
        """Return the time to screen each workload's best configs once more."""
        times = (min(trial.slot_s for trial in self.state.ended(key).values()) for key in self._leaders())
        return screening.SCREENED_TWICE * sum(times) / self._at_once()

    def wanted(self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool) -> list[TrialSpec]:
        if self._left_s() <= 0:
            return []
        return super().wanted(keys, running, ahead) + self._timings(keys, running)

    def more_repeats(
        self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool
    ) -> list[TrialSpec]:
        specs = super().more_repeats(keys, running, ahead)
        if any(not spec.is_screening for spec in specs):
            self._is_racing |= not screening.unscreened(self.state, list(self._drawn))
        return specs

    def _timings(self, keys: Sequence[str], running: Collection[TrialSpec]) -> list[TrialSpec]:
        """Return a lone screening for each workload that has had none, to learn what its race will take."""
        if self._is_over or any(spec.repeat == LONE_SCREENING for spec in running):
            return []
        plan, untimed = self.state.plan, []
        for leader in self._leaders():
            if not self._lone_s(self._chosen[self._workload(plan.configs[leader])]):
                untimed += [plan.pairs.get(leader, leader), leader]
        found = (key for key in dict.fromkeys(untimed) if key in keys and not self.state.halted(key))
        return [
            TrialSpec(key, LONE_SCREENING) for key in found if LONE_SCREENING not in self.state.ended(key)
        ]

    def first_trials(
        self, state: RunState, keys: Sequence[str], running: Collection[TrialSpec]
    ) -> list[TrialSpec]:
        """Once the search is over, a config that has not begun would take the race's time."""
        first = super().first_trials(state, keys, running)
        is_late = self._searching_s() < 0 and self._leaders()
        return [
            one for one in first if not is_late or one in running or one.key in state.plan.baselines_in_use
        ]

    def concluded(self) -> Plan:
        """Configs that were chosen too late to begin are left out, or the run would look unfinished."""
        state, plan = self.state, super().concluded()
        begun = [key for key in self._drawn if state.ended(key) or state.halted(key)]
        if not begun or not plan.draw:
            return plan
        draw = replace(plan.draw, points={key: plan.draw.points[key] for key in begun})
        return replace(plan.with_only(begun), draw=draw)

    def finalists(self) -> int:
        if not self._finalists:
            has_time = self._left_s() >= NEARLY * self._confirming_s(screening.FINALISTS)
            self._finalists = screening.FINALISTS if has_time else 1
        return self._finalists

    def may_rescreen(self) -> bool:
        """Only while the race's first rounds and its winners still fit."""
        assert self.state.plan.tuning
        if self.finalists() == 1:
            return self._left_s() >= self._confirming_s(1) + OVERHEAD * self._rescreening_s()
        return -self._searching_s() < self.state.plan.tuning.confirming_s / 4
