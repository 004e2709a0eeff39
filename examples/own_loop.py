"""A training loop of your own, over a built-in method's pure functions.

python examples/own_loop.py [STEPS]
"""

import sys
from typing import Any

import jax
import optax

import foveal

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 200
method = foveal.build("centernet", {"data.image_size": 64})
params, state = method.init()
optimizer = optax.adamw(optax.cosine_decay_schedule(3e-3, steps))
moments = optimizer.init(params)


@jax.jit
def update(params: Any, state: Any, moments: Any, batch: Any, key: jax.Array) -> Any:
    gradient = jax.value_and_grad(method.loss, has_aux=True)
    (loss, (_, state)), grads = gradient(params, state, batch, key)
    updates, moments = optimizer.update(grads, moments, params)
    return optax.apply_updates(params, updates), state, moments, loss


for step, batch in enumerate(method.batches(steps)):
    params, state, moments, loss = update(params, state, moments, batch, jax.random.key(step))
    if step % 20 == 0:
        print(f"step {step}: loss {loss:.3f}")

found = jax.jit(method.predict)(params, state, batch)
print(method.classes[found["labels"][0, 0]], found["scores"][0, 0], found["boxes"][0, 0])
