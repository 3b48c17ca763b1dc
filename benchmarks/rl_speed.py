"""Environment steps a second for each seed, beside Stable-Baselines3's PPO on MinAtar Breakout.

    python -m benchmarks.rl_speed PYTHON_WITH_SB3

Both train one seed a core at the same time, with the same network and settings. SB3 has one
single-threaded process a core, its quickest mode. Start-up is left out for both, and compiling is
shown apart. SB3 takes fewer steps, since its rate does not change with their number.
"""

import argparse
import json
import subprocess
from pathlib import Path

import jax

import cl_jax as cl
from cl_jax import rl

HIDDEN = (64, 64)
OBJECTIVE = rl.PPO()
# name: environments, horizon, epochs, minibatches, learning rate, then steps for cl-jax and SB3
CASES = {
    "the soups' settings": (32, 16, 2, 2, 2e-3, 1_024_000, 102_400),
    "the breakout preset's": (64, 64, 4, 8, 5e-3, 499_712, 102_400),
    "SB3's defaults": (1, 2048, 10, 32, 3e-4, 102_400, 12_288),
}


def peer_rate(python: str, settings: dict, cores: int) -> tuple[float, int]:
    command = [python, str(Path(__file__).with_name("sb3_peer.py")), json.dumps(settings)]
    peers = [
        subprocess.Popen([*command, str(seed)], stdout=subprocess.PIPE) for seed in range(cores)
    ]
    printed = [peer.communicate()[0] for peer in peers]
    if any(peer.returncode for peer in peers):
        raise SystemExit(f"{python} could not run sb3_peer.py, which says what to install.")
    reports = [json.loads(text.splitlines()[-1]) for text in printed]
    return sum(one["steps"] / one["seconds"] for one in reports) / cores, reports[0]["parameters"]


def main(python: str) -> None:
    cores = jax.device_count()
    print(f"{cores} seeds on {cores} cores\n")
    print("| settings | SB3 | cl-jax | ratio | compiling (s) |\n|---|---|---|---|---|")
    for name, (*shape, rate, steps, peer_steps) in CASES.items():
        plan = dict(zip(("environments", "horizon", "epochs", "minibatches"), shape, strict=True))
        tasks, model = ["Breakout-MinAtar"], rl.Agent(HIDDEN)
        (run,) = rl.run(tasks, model, cl.Naive(), rate, cores, steps=steps, **plan).runs
        settings = plan | {f"ppo.{key}": value for key, value in vars(OBJECTIVE).items()}
        settings |= {"learning_rate": rate, "gradient_norm": 0.5, "hidden": HIDDEN}
        theirs, parameters = peer_rate(python, settings | {"steps": peer_steps}, cores)
        assert parameters == run.parameters, "the networks differ"
        ours, compiling = run.steps / run.seconds["train"], run.seconds["compile"]
        print(f"| {name} | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.1f}x | {compiling:.0f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has stable-baselines3 and minatar")
    main(parser.parse_args().python)
