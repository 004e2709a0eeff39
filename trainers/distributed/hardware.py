"""A description of the machine that a run trains on."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Hardware:
    """What default settings may depend on."""

    platform: str  # cpu, gpu or tpu.
    devices: int  # Over all hosts.
    precision: str = "float32"  # The fastest that trains well here.
    workers: int = 0  # Loader processes that this host has cores for.
    matmul_precision: str = "float32"  # The fastest type for a transformer's matmuls.

    @property
    def accelerated(self) -> bool:
        return self.platform != "cpu"
