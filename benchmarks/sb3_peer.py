"""Stable-Baselines3's PPO on MinAtar Breakout, for rl_speed.py, which gives it the settings.

It runs one seed on one thread, in an environment of its own:
    pip install stable-baselines3 minatar
"""

import json
import sys
import time

import gymnasium
import numpy as np
import torch
from minatar.gym import BaseEnv
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor


class Trunk(BaseFeaturesExtractor):
    """One MLP under both the policy and the value, as in cl-jax."""

    def __init__(self, space: gymnasium.Space, hidden: list[int]) -> None:
        super().__init__(space, hidden[-1])
        layers: list[torch.nn.Module] = [torch.nn.Flatten()]
        for inputs, outputs in zip([int(np.prod(space.shape)), *hidden], hidden, strict=False):
            layers += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU()]
        self.layers = torch.nn.Sequential(*layers)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x)


def breakout() -> gymnasium.Env:
    """With gymnax's rules: three actions, none of them sticky, and at most 1,000 steps."""
    game = BaseEnv("breakout", use_minimal_action_set=True, sticky_action_prob=0.0)
    return gymnasium.wrappers.TimeLimit(game, 1000)


def main(settings: dict, seed: int) -> None:
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    agent = PPO(
        "MlpPolicy",
        make_vec_env(breakout, settings["environments"]),
        learning_rate=settings["learning_rate"],
        n_steps=settings["horizon"],
        batch_size=settings["environments"] * settings["horizon"] // settings["minibatches"],
        n_epochs=settings["epochs"],
        gamma=settings["ppo.discount"],
        gae_lambda=settings["ppo.trace_decay"],
        clip_range=settings["ppo.clip"],
        ent_coef=settings["ppo.entropy_weight"],
        vf_coef=settings["ppo.value_weight"],
        max_grad_norm=settings["gradient_norm"],
        policy_kwargs={
            "features_extractor_class": Trunk,
            "features_extractor_kwargs": {"hidden": settings["hidden"]},
            "net_arch": [],
        },
        seed=seed,
        device="cpu",
    )
    start = time.perf_counter()
    agent.learn(settings["steps"])
    seconds = time.perf_counter() - start
    parameters = sum(part.numel() for part in agent.policy.parameters())
    print(json.dumps({"steps": agent.num_timesteps, "seconds": seconds, "parameters": parameters}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), int(sys.argv[2]))
