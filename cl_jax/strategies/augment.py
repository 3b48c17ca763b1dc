"""Shifts and mirrors images in training."""

import jax
import jax.numpy as jnp

from cl_jax.context import Apply, Context
from cl_jax.errors import UserError
from cl_jax.problem import Variables
from cl_jax.strategies.base import Memory, Strategy
from cl_jax.strategies.settings import choice, number, size


class Augment(Strategy):
    """With this `probability`, each new or replayed image is changed anew at every step.

    It moves by up to `shift` pixels along each axis, which is a random crop of the image padded
    with zeros. With `flip`, half of the changed images are also mirrored. Buffers keep the
    originals. CIFAR's usual recipe is shift 4, flip, and probability 1.
    """

    neutral = True

    shift: int = size(1, low=0)
    flip: bool = choice(False, True)
    probability: float = number(0.5, high=1.0)

    def init(self, ctx: Context) -> Memory:
        shape = ctx.problem.x.shape
        if len(shape) != 3:
            raise UserError(f"'augment' needs images [height, width, channels], not {shape}.")
        if self.shift >= min(shape[:2]):
            raise UserError(
                f"augment.shift={self.shift} would move images of {shape} out of sight."
            )
        return ()

    def forward(self, ctx: Context, memory: Memory, apply: Apply) -> Apply:
        def augmented(
            variables: Variables, x: jax.Array, task: jax.Array, key: jax.Array | None
        ) -> tuple[jax.Array, Variables]:
            if key is not None:
                x = self.change(ctx.key(self.name), x)
            return apply(variables, x, task, key)

        return augmented

    def change(self, key: jax.Array, images: jax.Array) -> jax.Array:
        """Images [rows, height, width, channels], each changed in its own way."""
        chance, side, *moves = jax.random.uniform(key, (4, len(images)))
        changed = chance < self.probability
        if self.flip:
            mirrored = changed & (side < 0.5)
            images = jnp.where(mirrored[:, None, None, None], images[:, :, ::-1], images)
        corners = (jnp.stack(moves, 1) * (2 * self.shift + 1)).astype(jnp.int32)
        border = (self.shift, self.shift)

        def crop(image: jax.Array, corner: jax.Array) -> jax.Array:
            return jax.lax.dynamic_slice(image, (*corner, 0), images.shape[1:])

        padded = jnp.pad(images, ((0, 0), border, border, (0, 0)))
        return jax.vmap(crop)(padded, jnp.where(changed[:, None], corners, self.shift))
