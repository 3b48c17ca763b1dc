"""One worker of the Avalanche side of `benchmarks.versus`. It runs in Avalanche's environment.

Avalanche's best mode: tensors in memory, no loggers or metrics in training, one thread.
It reads a job as JSON from its argument, and prints its seconds and scores as JSON.
"""

import gzip
import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.benchmarks.utils import _make_taskaware_tensor_classification_dataset as tensors
from avalanche.models import PNN, MlpVAE
from avalanche.models.packnet import PackNetModel
from avalanche.training import supervised
from avalanche.training.plugins import EvaluationPlugin, GenerativeReplayPlugin
from torch import nn


def read(folder: Path, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    x = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    y = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    images = np.frombuffer(x, np.uint8, offset=16).reshape(-1, 1, 28, 28)
    return torch.tensor(images) / 255, torch.tensor(np.frombuffer(y, np.uint8, offset=8)).long()


def network(job: dict) -> nn.Module:
    if job["strategy"] == "progressive":
        width = job["hidden"][0]
        return PNN(len(job["hidden"]), 784, width, adapter="mlp")
    layers: list[nn.Module] = []
    width, side = 1, 28
    for channels in job.get("channels", ()):
        layers += [nn.Conv2d(width, channels, 3, stride=2, padding=1), nn.ReLU()]
        width, side = channels, (side + 1) // 2
    layers.append(nn.Flatten())
    width *= side * side
    for units in job["hidden"]:
        layers += [nn.Linear(width, units), nn.ReLU()]
        width = units
    model = nn.Sequential(*layers, nn.Linear(width, 2 if job["scenario"] == "task" else 10))
    return PackNetModel(model) if job["strategy"] == "packnet" else model


def strategy(job: dict, model: nn.Module) -> supervised.Naive:
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[job["optimizer"]]
    batch, epochs = job["batch_size"], job.get("epochs", 1)
    shared = {"train_mb_size": batch, "train_epochs": epochs, "eval_mb_size": 256}
    shared["evaluator"] = lambda: EvaluationPlugin(loggers=[])
    optimizer = kind(model.parameters(), lr=job["learning_rate"], fused=True)
    if job["strategy"] == "icarl":
        parts = {"feature_extractor": model[:-1], "classifier": model[-1]}
        settings = {"memory_size": 500, "buffer_transform": None, "fixed_memory": True}
        return supervised.ICaRL(**parts, optimizer=optimizer, **settings, **shared)
    if job["strategy"] == "generative_replay":
        vae = MlpVAE((1, 28, 28), nhid=2)
        adam = torch.optim.Adam(vae.parameters(), fused=True)
        shared["generator_strategy"] = supervised.VAETraining(
            model=vae, optimizer=adam, plugins=[GenerativeReplayPlugin()], **shared
        )
    over_buffer = epochs * job.get("buffers_a_task", 1)  # GDumb sees as many rows as a task has.
    make, settings = {
        "naive": (supervised.Naive, {}),
        "replay": (supervised.Replay, {"mem_size": 500}),
        "der": (supervised.DER, {"mem_size": 500, "alpha": 1.0, "beta": 0.0}),
        "derpp": (supervised.DER, {"mem_size": 500, "alpha": 1.0, "beta": 0.5}),
        "er_ace": (supervised.ER_ACE, {"mem_size": 500, "batch_size_mem": batch}),
        "agem": (supervised.AGEM, {"patterns_per_exp": 100, "sample_size": batch}),
        "gdumb": (supervised.GDumb, {"mem_size": 500, "train_epochs": over_buffer}),
        "ewc": (supervised.EWC, {"ewc_lambda": 1.0}),
        "online_ewc": (supervised.EWC, {"ewc_lambda": 1.0, "mode": "online", "decay_factor": 1.0}),
        "si": (supervised.SynapticIntelligence, {"si_lambda": 0.1, "eps": 0.1}),
        "mas": (supervised.MAS, {"lambda_reg": 0.1}),
        "lwf": (supervised.LwF, {"alpha": 1.0, "temperature": 2.0}),
        "joint": (supervised.JointTraining, {}),
        "generative_replay": (supervised.GenerativeReplay, {}),
        "progressive": (supervised.PNNStrategy, {}),
        "packnet": (supervised.PackNet, {"post_prune_epochs": 1, "prune_proportion": 0.75}),
    }[job["strategy"]]
    criterion = nn.CrossEntropyLoss()
    return make(model=model, optimizer=optimizer, criterion=criterion, **shared | settings)


def main(job: dict) -> None:
    torch.set_num_threads(1)
    warnings.showwarning = lambda *_, **__: None  # Avalanche turns its own deprecations back on.
    train, test = (read(Path(job["folder"]), part) for part in ("train", "t10k"))
    labelled = job["scenario"] == "task"
    benchmark = nc_benchmark(
        tensors(*train), tensors(*test), 5, task_labels=labelled, shuffle=False,
        class_ids_from_zero_in_each_exp=labelled,
    )  # fmt: skip
    held_out = [[part[test[1] // 2 == task] for part in test] for task in range(5)]
    seconds, scores = 0.0, []

    @torch.no_grad()
    def score(model: nn.Module, known: int) -> float:
        """Scores in plain PyTorch, which is quicker than Avalanche's own evaluation loop."""
        right = []
        for task, (x, y) in enumerate(held_out[: known if labelled else None]):
            logits = model(x, torch.full_like(y, task)) if labelled else model(x)
            right.append((logits.argmax(1) == (y % 2 if labelled else y)).float().mean().item())
        return float(np.mean(right)) if right else 0.0

    for seed in job["seeds"]:
        torch.manual_seed(seed)
        learner = strategy(job, network(job))
        stream = benchmark.train_stream
        final = score(learner.model.train(), 0)
        for task, experience in enumerate([stream] if job["strategy"] == "joint" else stream):
            start = time.perf_counter()
            learner.train(experience, num_workers=0, pin_memory=False)
            seconds += time.perf_counter() - start
            final = score(learner.model.eval(), task + 1)
        scores.append(final)
    print(json.dumps({"train": seconds, "scores": scores}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
