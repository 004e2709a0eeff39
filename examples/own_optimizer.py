"""An optimizer of your own. One of optax's needs only its name, such as lion or contrib.muon.

foveal --import=examples/own_optimizer.py --config=centernet --config.optimizer.name=signum

Its keyword arguments come from the config, as in --config.optimizer.options='{"momentum": 0.95}'.
The recipe's schedule, clipping, weight decay and EMA still apply.
"""

import optax

from foveal.extend import register_optimizer


def signum(learning_rate: float, momentum: float = 0.9) -> optax.GradientTransformation:
    """Steps by the sign of the gradients' running mean (Bernstein et al., 2018)."""
    return optax.chain(
        optax.ema(momentum), optax.scale_by_sign(), optax.scale_by_learning_rate(learning_rate)
    )


register_optimizer("signum", signum)
