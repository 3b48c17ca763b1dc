"""The cases of `benchmarks.everything`, each as a command and as Python. None has been tuned to."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SEEDS = 2
FASHION = ("dataset=fashion_mnist", "steps=300")
PERMUTED = ("stream=permuted", "scenario=domain", "steps=300")


class Work(NamedTuple):
    script: str
    flags: list[str]
    # Loads the data, and gives a function whose result has `save(path)`.
    python: Callable[[], Callable[[], Any]] | None = None
    write_inputs: Callable[[], None] | None = None


def cases(data_dir: Path, scratch: Path) -> dict[str, Work]:
    from cl_jax.strategies.registry import STRATEGIES

    train = functools.partial(_train, data_dir)
    found = {}
    for name, kind in STRATEGIES.items():
        scenario = "task" if kind.modular or "class" not in kind.scenarios else "class"
        strategy = "separate+router" if name == "router" else name
        found[name] = train(strategy, *FASHION, f"scenario={scenario}")
    return found | {
        "interference": train("naive", *FASHION, "interference=true"),
        "replay, CNN": train("replay", *FASHION, "model=cnn"),
        **{f"{n} tasks": train("replay+ewc", *PERMUTED, f"tasks={n}") for n in (10, 100)},
        **{f"{n} seeds": train("replay", *FASHION, "steps=100", seeds=n) for n in (26, 256)},
        ".npz, 60,000 images": _file(data_dir, scratch / "usual.npz", 60_000, 784),
        ".npz, 600,000 images": _file(data_dir, scratch / "tenfold.npz", 600_000, 784),
        "CSV, 2,000 × 5,000": _file(data_dir, scratch / "wide.csv", 2_000, 5_000),
        "n-gram, 0.8 MB": _texts(data_dir, scratch, 400_000),
        "n-gram, 8 MB": _texts(data_dir, scratch, 4_000_000),
        **{f"PPO, {n:,} steps": _game("Acrobot-v1", n) for n in (100_000, 1_000_000)},
        **{f"cl-{script}": Work(script, []) for script in ("train", "ngram", "lab", "rl")},
    }


def _train(
    data_dir: Path, strategy: str, *sets: str, seeds: int = SEEDS, data: Path | None = None
) -> Work:
    def python() -> Callable[[], Any]:
        import cl_jax as cl
        from launch import builders, presets, train_experiment

        settings, (run,) = train_experiment.plan(presets.PRESETS["glyphs"], [strategy], sets)
        named = settings["dataset"], str(data_dir)
        dataset = cl.files.read(data) if data else train_experiment.load(*named)
        stream, model = builders.build_stream(dataset, settings), builders.build_model(settings)
        optimizer, schedule = builders.build_optimizer(settings), builders.build_schedule(settings)
        return lambda: cl.run(stream, model, run.strategy, optimizer, seeds, **vars(schedule))

    flags = [f"--strategy={strategy}", f"--seeds={seeds}", *(f"--set={text}" for text in sets)]
    return Work("train", [*flags, f"--data={data}" if data else f"--data_dir={data_dir}"], python)


def write_examples(path: Path, rows: int, columns: int) -> None:
    """Noise, in which each of ten classes raises its own tenth of the columns."""
    import pandas as pd

    y = np.arange(rows) % 10
    x = np.random.default_rng(0).integers(200, size=(rows, columns), dtype=np.uint8)
    for label in range(10):
        x[label::10, label::10] += 50
    if path.suffix == ".csv":
        pd.DataFrame(x / 8).add_prefix("x").assign(label=y).to_csv(path, index=False)
    else:
        np.savez(path, x_train=x, y_train=y)


def _file(data_dir: Path, path: Path, rows: int, columns: int) -> Work:
    work = _train(data_dir, "replay", "epochs=1", data=path)
    return work._replace(write_inputs=lambda: write_examples(path, rows, columns))


def _texts(data_dir: Path, scratch: Path, characters: int) -> Work:
    paths = [scratch / name for name in ("shakespeare.txt", "kjv.txt")]

    def write_inputs() -> None:
        for path in paths:
            book = (data_dir / "text" / path.name).read_text("utf-8")
            path.write_text(book[:characters], "utf-8")

    def python() -> Callable[[], Any]:
        import n_gram

        texts = [path.read_text("utf-8") for path in paths]

        def learn() -> n_gram.Model:
            model = n_gram.Model("dual")
            model.learn(texts)
            return model

        return learn

    flags = [f"--texts={','.join(map(str, paths))}", "--strategy=dual", "--seeds=1"]
    return Work("ngram", flags, python, write_inputs)


def _game(game: str, steps: int) -> Work:
    def python() -> Callable[[], Any]:
        import cl_jax as cl
        from cl_jax import rl

        return lambda: rl.run([game], rl.Agent((64, 64)), cl.Naive(), seeds=SEEDS, steps=steps)

    flags = [f"--games={game}", "--strategy=naive", f"--seeds={SEEDS}", f"--set=steps={steps}"]
    return Work("rl", flags, python)
