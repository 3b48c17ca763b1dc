"""The course of a curriculum of games: what the host does between chunks."""

from typing import Any, NamedTuple

import jax
import numpy as np
from flax import linen as nn

from cl_jax.data.scaling import Scaler
from cl_jax.errors import UserError
from cl_jax.problem import Problem, with_outputs
from cl_jax.rl import programs
from cl_jax.rl.game import observation_of
from cl_jax.rl.optimizer import for_first_task
from cl_jax.rl.ppo import PPO, Targets
from cl_jax.rl.schedule import Schedule
from cl_jax.rl.tasks import Curriculum
from cl_jax.strategies.base import Strategy
from cl_jax.strategies.progressive import Progressive
from cl_jax.strategies.settings import check_settings
from cl_jax.training.capacity import check_fits
from cl_jax.training.loop import Course, Log, Member, Part, state_shapes
from cl_jax.training.posing import count_units
from cl_jax.training.state import Setup, State, count_bytes


class Carry(NamedTuple):
    progress: programs.Progress
    fork: State | None  # where every target starts


class GameCourse(Course):
    """The loop's tasks are the curriculum's, and its steps are rollouts."""

    metric = "return"

    def __init__(
        self, curriculum: Curriculum, model: nn.Module, schedule: Schedule, objective: PPO
    ) -> None:
        schedule.check()
        if not isinstance(objective, PPO):
            raise UserError(f"The objective must be like rl.PPO(clip=0.1), not {objective!r}.")
        check_settings(objective, "ppo")
        self.curriculum, self.model, self.schedule = curriculum, model, schedule
        self.names, self.resets_optimizer = tuple(curriculum.names), schedule.reset_optimizer
        game = curriculum.tasks[0].game
        x, outputs = observation_of(game), game.actions + 1
        check_fits("A rollout", max(schedule.rows, schedule.episodes) * count_bytes(x))
        model, pixels = with_outputs(model, outputs), x.dtype == np.uint8
        y = Targets(*(jax.ShapeDtypeStruct((), kind) for kind in ("int32", *["float32"] * 3)))
        labels = np.tile(np.arange(outputs, dtype=np.int32), (curriculum.depth, 1))
        scaler = Scaler(scale=np.float32(255)) if pixels else None
        objective = jax.tree.map(np.float32, objective)
        self._problem = Problem(model, "task", x, y, outputs, objective, labels, scaler=scaler)
        if (given := count_units(self._problem)) != outputs:
            raise UserError(
                f"The model gives {given} outputs, and needs {outputs}: one for each action, then "
                "the value. Give it a field `outputs: int | None = None`, which is then filled in."
            )

    def prepare(self, strategy: Strategy) -> Strategy:
        for link in strategy.links:
            if link.mixes_stream or type(link).rehearse is not Strategy.rehearse:
                raise UserError(
                    f"'{link.name}' trains on rows of other tasks, and PPO can learn only from "
                    "play by the current policy."
                )
        strategy.check("task", PPO.kind)
        return strategy

    def problem(self, seed: int, strategy: Strategy) -> Problem:
        return self._problem

    def batch_size(self, task: int) -> int:
        return self.schedule.rows // self.schedule.minibatches

    def steps(self, task: int) -> int:
        return self.schedule.rollouts(task)

    def phases(self, strategy: Strategy, task: int) -> tuple[Strategy, ...]:
        return strategy.phases(self.curriculum.position(task))

    def setup(self, member: Member, task: int, phase: int) -> Setup:
        setup = super().setup(member, task, phase)
        return setup if task else setup.replace(optimizer=for_first_task(setup.optimizer))

    def arena(self, task: int) -> programs.Arena:
        game, position = self.curriculum.tasks[task].game, self.curriculum.position(task)
        return programs.Arena(game, np.int32(task), np.int32(position), self.schedule)

    def begin(self, part: Part) -> Carry:
        task, fork = part.clock.task, None
        if self.curriculum.branching and task > 0:
            if part.carry is None:  # On resuming, only the structure matters.
                fork = state_shapes(self.setup(part.members[0], 1, 0))
            else:
                fork = part.state if part.carry.fork is None else part.carry.fork
                if part.clock.phase == 0:
                    part.state = fork
        shared = (self.arena(task), part.traced_clock)
        each = (part.setup.entropy,)
        return Carry(part.lanes.call("train", programs.begin, each, shared, seldom=True), fork)

    def train(self, part: Part, most: int) -> int:
        task, phase = part.clock[:2]
        lengths = [
            form.steps(self.steps(task)) for form in self.phases(part.members[0].strategy, task)
        ]
        span = np.array([sum(lengths[:phase]), sum(lengths)], np.int32)
        each = (part.setup, (part.state, part.carry.progress))
        shared = (self.arena(task), part.traced_clock, span, np.int32(most))
        part.state, progress = part.lanes.call("train", programs.train, each, shared)
        part.carry = part.carry._replace(progress=progress)
        return most

    def finish(self, part: Part) -> None:
        lanes, (players, curve) = part.lanes, part.carry.progress
        part.record(f"tally/{part.clock.task}", lanes.fetch(curve)[:, None])
        if part.form.consolidates:
            shared = (self.arena(part.clock.task), part.traced_clock)
            each = (part.setup, part.state, players)
            part.state = lanes.call("train", programs.consolidate, each, shared, seldom=True)

    def evaluate(self, part: Part) -> np.ndarray:
        """Also logs what the report shows of the task just learned. Other branches are NaN."""
        learned = None if part.carry is None else part.clock.task
        scores = np.full((part.lanes.size, len(self.names)), np.nan)
        target = part.clock.task  # or 0, before the first of them
        on_branch = self.curriculum.branching and target > 0
        for task in (0, target) if on_branch else range(len(self.names)):
            each, shared = (part.setup, part.state), (self.arena(task),)
            played = part.lanes.call("evaluate", programs.evaluate, each, shared)
            scores[:, task], actions = part.lanes.fetch(played)
            if task == learned:
                part.record("actions", actions[:, None].astype(np.int16))
        has_columns = any(isinstance(link, Progressive) for link in part.form.links)
        if target > 0 and has_columns and self.schedule.sensitivity:
            arena = self.arena(target).replace(static_position=self.curriculum.position(target))
            probed = (part.setup, part.state, part.carry.progress.players)
            shares = part.lanes.call("evaluate", programs.sensitivities, probed, (arena,))
            part.record(f"sensitivity/{target}", part.lanes.fetch(shares)[:, None])
        return scores

    def extras(self, log: Log) -> dict[str, Any]:
        """A point of the curve is the mean return of the episodes that ended since the last one."""
        steps, scores = [], []
        for task in range(len(self.names)):
            rollouts, returns, episodes = np.moveaxis(log[f"tally/{task}"].sum(1, float), -1, 0)
            taken = rollouts[0] > 0
            steps.append(rollouts[0, taken].astype(int) * self.schedule.rows)
            scores.append(_mean_returns(returns[:, taken], episodes[:, taken]))
        extras = {
            "stage_steps": np.cumsum([own.sum() for own in steps]),
            "training_curve": {"steps": np.concatenate(steps).cumsum(), "score": np.hstack(scores)},
            "actions": log["actions"],
        }
        if "sensitivity/1" in log:
            shares = [log[f"sensitivity/{task}"][:, 0] for task in range(1, len(self.names))]
            extras |= {"afs": [one[:, 0] for one in shares], "aps": [one[:, 1] for one in shares]}
        return extras


def _mean_returns(returns: np.ndarray, episodes: np.ndarray) -> np.ndarray:
    """Means [seed, point]. Where no episode ended it is the last mean, or else the first."""
    known = episodes > 0
    latest = np.maximum.accumulate(known * np.arange(known.shape[1]), axis=1)
    source = np.maximum(latest, known.argmax(1)[:, None])
    return np.take_along_axis(returns / np.where(known, episodes, np.nan), source, 1)
