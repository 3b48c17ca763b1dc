"""Runs many members through a course: in groups that compile once, and in parts that fit."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from cl_jax.context import Clock
from cl_jax.errors import UserError
from cl_jax.training.capacity import lanes_per_device
from cl_jax.training.checkpoint import Arrays, Checkpoints, filled, named
from cl_jax.training.identity import identity
from cl_jax.training.lanes import Lanes, agreed
from cl_jax.training.loop import Course, Member, Part, learn_task, state_shapes
from cl_jax.training.state import activation_bytes, count_bytes

# Called after each stage. The arrays [lanes, ...] that it returns go to `Run.extras["watched"]`.
Watch = Callable[[Part, int], Mapping[str, Any] | None]
ACCOUNTS = ("compile", "train", "evaluate")


@dataclasses.dataclass
class Block:
    """Members at one point of the course, as host arrays [members, ...]."""

    members: list[int]  # positions in the sweep
    clock: Sequence[int] | None = None  # None before the start and after the end
    log: Arrays = dataclasses.field(default_factory=dict)
    state: Arrays = dataclasses.field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return self.clock is None and bool(self.log)

    def cut(self, size: int) -> Iterator["Block"]:
        for start in range(0, len(self.members), size):
            rows = slice(start, start + size)
            log, state = ({k: a[rows] for k, a in part.items()} for part in (self.log, self.state))
            yield Block(self.members[rows], self.clock, log, state)


class Sweep:
    """`run()` gives each member's log: "matrix", "seconds" by account, and the course's own."""

    def __init__(
        self,
        course: Course,
        members: Sequence[Member],
        checkpoints: Checkpoints | None = None,
        watch: Watch | None = None,
    ) -> None:
        self.course, self.members = course, members
        self.checkpoints, self.watch = checkpoints, watch
        groups = collections.defaultdict(list)
        for position, member in enumerate(members):
            groups[jax.tree.structure((member.strategy, member.optimizer))].append(position)
        self.groups = list(groups.values())
        # Tracing every group now brings out a model's or a strategy's errors before any compile.
        self.widths = [agreed(self._width(group)) for group in self.groups]
        self.blocks = [[Block(group)] for group in self.groups]
        saved = None if checkpoints is None else checkpoints.restore()
        if agreed(saved is not None) != (saved is not None):
            raise UserError("The hosts see different checkpoints. Give them one shared folder.")
        if saved:
            self._restore(*saved)

    def run(self, title: str = "") -> list[Arrays]:
        steps = [self._steps(self.members[group[0]]) for group in self.groups]
        total = sum(len(group) * own for group, own in zip(self.groups, steps, strict=True))
        done = sum(
            len(block.members) * (own if block.finished else self._steps_before(block))
            for blocks, own in zip(self.blocks, steps, strict=True)
            for block in blocks
        )
        quiet = None if jax.process_index() == 0 else True
        with tqdm(
            None, title, total, False, disable=quiet, initial=done, unit="step", unit_scale=True
        ) as bar:
            for blocks, group, width in zip(self.blocks, self.groups, self.widths, strict=True):
                lanes = Lanes(len(group), width)
                waiting = [p for b in blocks if not b.finished for p in b.cut(lanes.size)]
                blocks[:] = [block for block in blocks if block.finished] + waiting
                for block in waiting:
                    self._run_block(block, lanes, bar)
        logs = {
            position: {name: array[row] for name, array in block.log.items()}
            for block in itertools.chain(*self.blocks)
            for row, position in enumerate(block.members)
        }
        for group in self.groups:  # Its first part compiled for all of it.
            compiling = np.mean([logs[position]["seconds"][0, 0] for position in group])
            for position in group:
                logs[position]["seconds"] = np.array(
                    [[compiling, *logs[position]["seconds"][0, 1:]]]
                )
        return [logs[position] for position in range(len(self.members))]

    def _run_block(self, block: Block, lanes: Lanes, bar: tqdm) -> None:
        count = len(block.members)
        part = Part(self.course, [self.members[at] for at in block.members], lanes)
        lanes.seconds.clear()

        def keep_log() -> None:
            spent = [lanes.seconds[account] / count for account in ACCOUNTS]
            part.record("seconds", np.tile(spent, (lanes.size, 1, 1)))
            lanes.seconds.clear()
            block.log = {name: array[:count] for name, array in part.log.items()}
            block.log["seconds"] = block.log["seconds"].sum(1, keepdims=True)

        def pause(steps: int) -> None:
            bar.update(steps * count)
            if self.checkpoints is not None and self.checkpoints.due(boundary=steps == 0):
                keep_log()
                arrays = named(lanes.fetch((part.state, part.carry)))
                block.clock, block.state = part.clock, {k: a[:count] for k, a in arrays.items()}
                self.save()

        if block.clock is None:
            part.enter(0)
            self._close_stage(part, 0)
        else:
            _resume(part, block)
        for task in range(part.clock.task, len(self.course.names)):
            learn_task(part, task, pause)
            self._close_stage(part, task + 1)
        with lanes.timed("evaluate"):
            self.course.conclude(part)
        keep_log()
        block.clock, block.state = None, {}

    def _close_stage(self, part: Part, stage: int) -> None:
        with part.lanes.timed("evaluate"):
            part.record("matrix", self.course.evaluate(part)[:, None])
        for name, values in ((self.watch and self.watch(part, stage)) or {}).items():
            part.record(f"watched/{name}", np.asarray(values)[:, None])

    def _width(self, group: list[int]) -> int:
        member, last = self.members[group[0]], len(self.course.names) - 1
        setups = [self.course.setup(member, task, 0) for task in (0, last)]
        state = max(count_bytes(state_shapes(setup)) for setup in setups)
        shared = self.course.shared_bytes
        return lanes_per_device(len(group), state, lambda: activation_bytes(setups[0]), shared)

    def _phase_steps(self, member: Member) -> Iterator[tuple[tuple[int, int], int]]:
        for task in range(len(self.course.names)):
            for phase, form in enumerate(self.course.phases(member.strategy, task)):
                yield (task, phase), form.steps(self.course.steps(task))

    def _steps(self, member: Member) -> int:
        return sum(steps for _, steps in self._phase_steps(member))

    def _steps_before(self, block: Block) -> int:
        clock = Clock(*block.clock or ())
        phases = self._phase_steps(self.members[block.members[0]])
        return clock.step + sum(steps for at, steps in phases if at < clock[:2])

    def steps(self, position: int) -> int:
        """All the steps that one member takes."""
        return self._steps(self.members[position])

    def save(self) -> None:
        assert self.checkpoints is not None
        arrays: Arrays = {}
        records: list[dict[str, Any]] = []
        for group, blocks in enumerate(self.blocks):
            for block in _joined(blocks):
                for kind in ("log", "state"):
                    own = getattr(block, kind).items()
                    arrays |= {f"{len(records)}/{kind}/{name}": array for name, array in own}
                records.append({"group": group, "members": block.members, "clock": block.clock})
        self.checkpoints.save(arrays, {**self._identity, "blocks": records})

    def _restore(self, arrays: Arrays, record: Any) -> None:
        if any(record.get(name, own) != own for name, own in self._identity.items()):
            raise UserError("The checkpoints belong to another experiment. Choose another folder.")
        blocks = [Block(entry["members"], entry["clock"]) for entry in record["blocks"]]
        for name, array in arrays.items():
            at, kind, own = name.split("/", 2)
            getattr(blocks[int(at)], kind)[own] = array
        self.blocks = [[] for _ in self.groups]
        for entry, block in zip(record["blocks"], blocks, strict=True):
            self.blocks[entry["group"]].append(block)

    @functools.cached_property
    def _identity(self) -> dict[str, Any]:
        return identity(self.course, self.members, self.steps(0))


def _joined(blocks: list[Block]) -> Iterator[Block]:
    """The finished blocks as one, which keeps the index short. Those not started, as one."""
    yield from (block for block in blocks if block.clock is not None)
    for finished in (True, False):
        if alike := [b for b in blocks if b.clock is None and b.finished == finished]:
            log = {name: np.concatenate([b.log[name] for b in alike]) for name in alike[0].log}
            yield Block([position for block in alike for position in block.members], None, log)


def _resume(part: Part, block: Block) -> None:
    assert block.clock is not None
    rows = np.minimum(np.arange(part.lanes.size), len(block.members) - 1)
    part.enter(*block.clock[:2])
    like = (part.state, part.course.begin(part))
    saved = filled(like, {name: array[rows] for name, array in block.state.items()})
    part.state, part.carry = part.lanes.spread(saved)
    part.clock, part.begun = Clock(*block.clock), True
    for name, entries in block.log.items():
        part.record(name, entries[rows])
