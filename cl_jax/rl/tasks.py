"""Games as tasks, and the order in which they are learned."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from cl_jax.errors import UserError
from cl_jax.rl import maze, views
from cl_jax.rl.game import Game
from cl_jax.rl.gymnax_games import from_gymnax, gymnax_game

MAX_TASKS = 64
LOWEST_ATARI = {"pong": -21.0, "breakout": 0.0, "seaquest": 0.0, "space_invaders": 0.0}


class Task(NamedTuple):
    name: str
    game: Game
    lowest: float | None = None  # possible return; if None, the lowest seen from scratch is used


def task(name: str) -> Task:
    """A task by name: "CartPole-v1", "Catch-bsuite:hflip", "maze/orchard" or "atari/pong".

    After the colon comes a variant, or for MinAtar "full": the six actions that all games share.
    """
    title, *options = name.split(":")
    family, _, member = title.partition("/")
    game: Game
    lowest: float | None
    if family == "maze":
        game, lowest = maze.level(member), -float(maze.BAD_ITEMS)
    elif family == "atari":
        from cl_jax.rl.atari import atari_game

        game, lowest = atari_game(member), LOWEST_ATARI.get(member)
    elif title.endswith("-MinAtar"):
        game, lowest = gymnax_game(title, use_minimal_action_set="full" not in options), 0.0
        options = [option for option in options if option != "full"]
    else:
        game, lowest = gymnax_game(title), -1.0 if title == "Catch-bsuite" else None
    for option in options:
        game = views.variant(game, option)
    return Task(name.replace(":full", "").removesuffix(":plain"), game, lowest)


def as_task(given: Any) -> Task:
    """From a name, a Task, a Game, a gymnax environment, or what `gymnax.make` returns."""
    if isinstance(given, Task):
        return given
    if isinstance(given, str):
        return task(given)
    if isinstance(given, Game):
        return Task(type(given).__name__, given)
    environment, *params = given if isinstance(given, tuple) and given else (given,)
    if not hasattr(environment, "step_env"):
        raise UserError(f"A task is a name, a Game or a gymnax environment, not {given!r}.")
    return Task(environment.name, from_gymnax(environment, *params))


@dataclasses.dataclass(frozen=True)
class Curriculum:
    """Tasks in order; or, if `branching`, a source and the targets that each start from it."""

    tasks: tuple[Task, ...]
    branching: bool = False

    def position(self, index: int) -> int:
        """How many tasks the agent has learned before this one."""
        return min(index, 1) if self.branching else index

    @property
    def depth(self) -> int:
        """How many tasks one agent learns."""
        return self.position(len(self.tasks) - 1) + 1

    @property
    def names(self) -> list[str]:
        return [task.name for task in self.tasks]


def sequence(tasks: Sequence[Any]) -> Curriculum:
    """One agent learns these in turn."""
    if not _is_list(tasks) or not 1 <= len(tasks) <= MAX_TASKS:
        raise UserError(f"Give a list of 1 to {MAX_TASKS} tasks.")
    made = [as_task(given) for given in tasks]
    games = views.alike([task.game for task in made])
    return Curriculum(tuple(t._replace(game=game) for t, game in zip(made, games, strict=True)))


def branches(source: Any, targets: Sequence[Any]) -> Curriculum:
    """A two-task sequence for each target. The source is trained once."""
    if not _is_list(targets) or not targets:
        raise UserError("Give a list of targets, with at least one.")
    return Curriculum(sequence([source, *targets]).tasks, branching=True)


def soup(name: str) -> Curriculum:
    """A game, and each of its variants as a target."""
    source, *targets = soup_names(name)
    return branches(source, targets)


def soup_names(name: str) -> tuple[str, ...]:
    return tuple(f"{name}:{variant}" for variant in views.VARIANTS)


def _is_list(given: Any) -> bool:
    return isinstance(given, Collection) and not isinstance(given, str)
