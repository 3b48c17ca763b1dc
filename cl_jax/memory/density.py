"""Mixtures of low-rank Gaussians: k-means, then the leading directions of each cluster.

Cluster k is N(mean_k, axes_k^T diag(variances_k) axes_k + noise I), as in probabilistic PCA
(Tipping and Bishop 1999). Fitting reads the examples in batches, and never forms a covariance.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct

from cl_jax.data.batches import Batch, TaskData

Flatten = Callable[[jax.Array], jax.Array]  # stored x -> float32 [rows, features]

EXACT = "highest"  # for products that cancel, which an accelerator would round to a few digits
ROWS_PER_CLUSTER = 50  # With few examples, fewer clusters are used.
ROWS_AT_ONCE = 256
K_MEANS_ROUNDS = 12
POWER_ROUNDS = 5
SPARE_AXES = 10  # They speed up subspace iteration (Halko, Martinsson and Tropp 2011).


class Mixture(struct.PyTreeNode):
    """One mixture or, with further leading axes, many."""

    counts: jax.Array  # [clusters]; 0 marks an unused cluster
    means: jax.Array  # [clusters, features]
    axes: jax.Array  # [clusters, rank, features], orthonormal where they have variance
    variances: jax.Array  # [clusters, rank], along the axes
    spread: jax.Array  # [clusters]: the mean squared distance from the mean

    @classmethod
    def empty(cls, groups: tuple[int, ...], clusters: int, rank: int, features: int) -> "Mixture":
        rank = min(rank, features)
        shapes = ((), (features,), (rank, features), (rank,), ())
        return cls(*(jnp.zeros((*groups, clusters, *shape)) for shape in shapes))

    def pooled_variance(self) -> jax.Array:
        """The variance within clusters, as a mean over features and examples."""
        values = jnp.maximum(self.counts.sum(), 1) * self.means.shape[-1]
        return jnp.sum(self.counts * self.spread) / values

    def log_density(self, x: jax.Array, noise: jax.Array) -> jax.Array:
        """log p(x) [rows] of one mixture, for x [rows, features]."""
        origin = self.means[self.counts.argmax()]  # Near the data, so that little cancels.
        x, means = x - origin, self.means - origin
        along = jnp.einsum("nf,krf->nkr", x, self.axes, precision=EXACT)
        along -= jnp.einsum("kf,krf->kr", means, self.axes, precision=EXACT)
        explained = jnp.sum(along**2 * (self.variances / (self.variances + noise)), 2)
        volume = jnp.log1p(self.variances / noise).sum(1) + x.shape[1] * jnp.log(2 * jnp.pi * noise)
        each = -((_distances(x, means) - explained) / noise + volume) / 2
        return jax.nn.logsumexp(each + jnp.log(self.counts / self.counts.sum()), 1)

    def log_densities(self, x: jax.Array, noise: jax.Array) -> jax.Array:
        """log p(x) [rows, groups...] of many mixtures, one at a time; -inf for an empty one."""
        groups = self.counts.shape[:-1]

        def one(index: tuple[jax.Array, ...]) -> jax.Array:
            return jax.lax.cond(
                self.counts[index].sum() > 0,
                lambda: jax.tree.map(lambda array: array[index], self).log_density(x, noise),
                lambda: jnp.full(len(x), -jnp.inf),
            )

        indices = tuple(jnp.indices(groups).reshape(len(groups), -1))
        return jax.lax.map(one, indices).T.reshape(len(x), *groups)

    def absorb(self, key: jax.Array, data: TaskData, flatten: Flatten) -> "Mixture":
        """One mixture, fitted to `data` and to all that it has absorbed before.

        Each old cluster moves whole into a new one, and brings its mean and covariance along.
        """
        clusters = len(self.counts)
        total = self.counts.sum() + data.size
        used = jnp.arange(clusters) < jnp.maximum(total // ROWS_PER_CLUSTER, 1)
        seed_key, axes_key = jax.random.split(key)
        centres = self._seed(seed_key, data, flatten)
        rows = min(ROWS_AT_ONCE, data.capacity)

        def lloyd(_: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            def nearest(x: jax.Array) -> jax.Array:
                origin = state[0][0]
                return jnp.where(used, _distances(x - origin, state[0] - origin), jnp.inf).argmin(1)

            def add(sums: tuple, batch: Batch, index: jax.Array) -> tuple:
                x = flatten(batch.x)
                home = nearest(x)
                weights = jax.nn.one_hot(home, clusters, axis=0) * batch.weight
                homes = sums[2].at[index * rows + jnp.arange(rows)].set(home, mode="drop")
                return sums[0] + weights @ x, sums[1] + weights.sum(1), homes

            old_homes = nearest(self.means)
            weights = jax.nn.one_hot(old_homes, clusters, axis=0) * self.counts
            sums, counts, homes = data.fold(
                add, (weights @ self.means, weights.sum(1), state[2]), rows
            )
            means = jnp.where(counts[:, None] > 0, sums / jnp.maximum(counts, 1)[:, None], state[0])
            return means, counts, homes, old_homes

        nowhere = jnp.zeros(data.capacity, jnp.int32), jnp.zeros(clusters, jnp.int32)
        start = (centres, self.counts, *nowhere)
        means, counts, homes, old_homes = jax.lax.fori_loop(0, K_MEANS_ROUNDS, lloyd, start)

        def shape(k: jax.Array) -> tuple[jax.Array, ...]:
            merged = self.replace(counts=self.counts * (old_homes == k))
            return merged._shape(axes_key, subset(data, homes == k), flatten, means[k])

        return Mixture(counts, means, *jax.lax.map(shape, jnp.arange(clusters)))

    def _seed(self, key: jax.Array, data: TaskData, flatten: Flatten) -> jax.Array:
        """k-means++ (Arthur and Vassilvitskii 2007), among old means and a sample of the rows."""
        sample = data.take(jnp.arange(min(ROWS_AT_ONCE, data.capacity)))
        points = jnp.concatenate([self.means, flatten(sample.x)])
        stands_for = data.size / jnp.maximum(sample.weight.sum(), 1)
        log_mass = jnp.log(jnp.concatenate([self.counts, sample.weight * stands_for]))

        def pick(gaps: jax.Array, luck: jax.Array) -> tuple[jax.Array, jax.Array]:
            centre = points[jnp.argmax(log_mass + jnp.log(jnp.clip(gaps, 1e-30, 1e30)) + luck)]
            return jnp.minimum(gaps, jnp.sum((points - centre) ** 2, 1)), centre

        luck = jax.random.gumbel(key, (len(self.counts), len(points)))
        return jax.lax.scan(pick, jnp.full(len(points), jnp.inf), luck)[1]

    def _shape(
        self, key: jax.Array, data: TaskData, flatten: Flatten, mean: jax.Array
    ) -> tuple[jax.Array, ...]:
        """The axes, variances and spread about `mean` of the rows and the old clusters together."""
        _, rank, features = self.axes.shape
        count, offsets = jnp.maximum(self.counts.sum() + data.size, 1), self.means - mean
        # Rows with the same scatter about `mean` as the old clusters have.
        old = jnp.concatenate(
            [self.axes * jnp.sqrt(self.variances)[..., None], offsets[:, None]], 1
        )
        old = (old * jnp.sqrt(self.counts)[:, None, None]).reshape(-1, features)
        old_spread = self.counts @ (self.spread + jnp.sum(offsets**2, 1))

        def power(_: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            basis = _orthonormal(state[0].T).T

            def add(sums: tuple, batch: Batch, index: jax.Array) -> tuple:
                x = (flatten(batch.x) - mean) * batch.weight[:, None]
                return sums[0] + x.T @ (x @ basis), sums[1] + jnp.sum(x**2)

            image, spread = data.fold(add, (old.T @ (old @ basis), old_spread), ROWS_AT_ONCE)
            return image / count, basis, spread / count

        guess = jax.random.normal(key, (features, min(rank + SPARE_AXES, features)))
        image, basis, spread = jax.lax.fori_loop(
            0, POWER_ROUNDS, power, (guess, guess, jnp.zeros(()))
        )
        variances, turn = (part[..., ::-1][..., :rank] for part in jnp.linalg.eigh(basis.T @ image))
        return (basis @ turn).T, jnp.maximum(variances, 0), spread


def subset(data: TaskData, chosen: jax.Array) -> TaskData:
    """The real rows among those `chosen` [capacity], moved to the front."""
    chosen &= data.picks.weight > 0
    (front,) = jnp.nonzero(chosen, size=data.capacity)
    picks = jax.tree.map(lambda array: array[front], data.picks)
    weight = (jnp.arange(data.capacity) < chosen.sum()).astype(jnp.float32)
    return data.replace(picks=picks._replace(weight=weight))


def _distances(x: jax.Array, centres: jax.Array) -> jax.Array:
    """Squared distances [rows, centres]."""
    products = jnp.matmul(2 * x, centres.T, precision=EXACT)
    return jnp.sum(x**2, 1)[:, None] - products + jnp.sum(centres**2, 1)


def _orthonormal(vectors: jax.Array) -> jax.Array:
    """Gram-Schmidt, applied twice, on rows. A row that depends on earlier ones becomes 0.

    LAPACK's QR starts threads of its own, which made a fit 40 times as slow on a busy machine.
    """

    def add(row: jax.Array, basis: jax.Array) -> jax.Array:
        rest = vectors[row]
        for _ in range(2):
            rest -= (basis @ rest) @ basis
        length = jnp.linalg.norm(rest)
        independent = length > 1e-5 * jnp.linalg.norm(vectors[row])
        return basis.at[row].set(jnp.where(independent, rest / length, 0))

    return jax.lax.fori_loop(0, len(vectors), add, jnp.zeros_like(vectors))
