"""Hungarian matching, by shortest augmenting paths (Jonker and Volgenant, 1987).

`optax.assignment` ends in a `top_k`, for which XLA gathers the whole batch on every device, and it
cannot skip the unused slots.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

_NONE = -1


class _PathSearch(NamedTuple):
    """Dijkstra's search from a new row to a free column. The arrays have an entry per column."""

    distance: jax.Array
    previous: jax.Array  # The column before this one on its shortest path.
    settled: jax.Array
    nearest: jax.Array  # Of the columns that are not settled.


def match(costs: jax.Array, real: jax.Array) -> jax.Array:
    """The cheapest one-to-one assignment for `costs [slots, queries]`, as a bool matrix like it.

    Only the slots that are `real [slots]` take a query, and only as long as queries are left.
    """
    slots, columns = len(costs), jnp.arange(costs.shape[1])
    costs = jnp.where(jnp.isfinite(costs), costs, 0)  # A NaN would keep the search from ending.

    def add_row(state: tuple[jax.Array, ...], row: jax.Array) -> tuple[tuple[jax.Array, ...], None]:
        owners, prices = state
        wanted = real[row] & (owners == _NONE).any()

        def settle(search: _PathSearch) -> _PathSearch:
            distance, previous, settled, column = search
            settled |= columns == column
            reduced = costs[owners[column]] - prices
            detour = distance[column] + reduced - reduced[column]
            shorter = ~settled & (detour < distance)
            distance = jnp.where(shorter, detour, distance)
            nearest = jnp.where(settled, jnp.inf, distance).argmin()
            return _PathSearch(distance, jnp.where(shorter, column, previous), settled, nearest)

        direct = costs[row] - prices
        start = _PathSearch(direct, jnp.full_like(columns, _NONE), columns < 0, direct.argmin())
        found = jax.lax.while_loop(lambda x: wanted & (owners[x.nearest] != _NONE), settle, start)

        def hand_over(path: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            column, owners = path
            before = found.previous[column]
            taker = jnp.where(before == _NONE, row, owners[before])
            return before, jnp.where(columns == column, taker, owners)

        end = jnp.where(wanted, found.nearest, _NONE)
        _, owners = jax.lax.while_loop(lambda path: path[0] != _NONE, hand_over, (end, owners))
        prices += jnp.where(found.settled, found.distance - found.distance[found.nearest], 0)
        return (owners, prices), None

    empty: tuple[jax.Array, ...] = jnp.full_like(columns, _NONE), jnp.zeros_like(costs[0])
    (owners, _), _ = jax.lax.scan(add_row, empty, jnp.arange(slots))
    return jnp.arange(slots)[:, None] == owners
