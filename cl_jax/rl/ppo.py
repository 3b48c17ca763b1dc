"""Proximal policy optimisation (Schulman et al. 2017), as an objective for the train step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cl_jax.objectives import Categorical, Objective
from cl_jax.strategies.settings import number

_POLICY = Categorical()


class Targets(NamedTuple):
    """What a rollout knows of each of its rows."""

    action: Any
    log_probability: Any  # of that action, under the policy that took it
    advantage: Any
    value: Any  # the estimate of the return that the value output is fitted to


class PPO(Objective):
    """L = -min(r A, clip(r, 1 - e, 1 + e) A) + c_v (V - R)^2 - c_h H, where r = pi(a) / pi_old(a).

    Outputs are [rows, actions + 1]: the logits, then V. The predictive distribution is the policy
    alone, so the Fisher information is the policy's, and gives V no weight.
    """

    kind = "reinforcement"
    clip: float = number(0.2)
    value_weight: float = number(0.25)
    entropy_weight: float = number(0.01)
    discount: float = number(0.99, high=1)
    trace_decay: float = number(0.95, high=1)

    def loss(self, outputs: jax.Array, y: Targets) -> jax.Array:
        log_policy = jax.nn.log_softmax(logits(outputs))
        ratio = jnp.exp(log_probability(outputs, y.action) - y.log_probability)
        clipped = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
        gain = jnp.minimum(ratio * y.advantage, clipped * y.advantage)
        entropy = -jnp.sum(jnp.exp(log_policy) * log_policy, -1)
        error = jnp.square(value(outputs) - y.value)
        return self.value_weight * error - gain - self.entropy_weight * entropy

    def score(self, outputs: jax.Array, y: Targets) -> jax.Array:
        """Only for the train step's report. Agents are scored by play."""
        return y.value

    def divergence(self, outputs: jax.Array, teacher: jax.Array, temperature: Any) -> jax.Array:
        return _POLICY.divergence(logits(outputs), logits(teacher), temperature)

    def fisher_root(self, outputs: jax.Array) -> jax.Array:
        return _without_value(_POLICY.fisher_root(logits(outputs)))

    def sampled_gradient(self, outputs: jax.Array, key: jax.Array) -> jax.Array:
        return _without_value(_POLICY.sampled_gradient(logits(outputs), key))

    def advantages(
        self, rewards: jax.Array, values: jax.Array, next_values: jax.Array, done: jax.Array
    ) -> jax.Array:
        """A_t = d_t + g l A_t+1, where d_t = r_t + g V(s_t+1) - V(s_t) (Schulman et al. 2016).

        All are [time, ...]. The sum stops where an episode is `done`. `next_values` is then 0 after
        a true end, and the value of the episode's last state after a time limit.
        """

        def back(later: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            surprise, done = now
            advantage = surprise + self.discount * self.trace_decay * jnp.where(done, 0, later)
            return advantage, advantage

        surprises = rewards + self.discount * next_values - values
        return jax.lax.scan(back, jnp.zeros_like(values[0]), (surprises, done), reverse=True)[1]


def logits(outputs: jax.Array) -> jax.Array:
    return outputs[..., :-1]


def value(outputs: jax.Array) -> jax.Array:
    return outputs[..., -1]


def log_probability(outputs: jax.Array, action: jax.Array) -> jax.Array:
    return -_POLICY.loss(logits(outputs), action)


def _without_value(gradient: jax.Array) -> jax.Array:
    return jnp.concatenate([gradient, jnp.zeros_like(gradient[..., :1])], -1)
