"""The devices of this machine."""

from dataclasses import dataclass

from heddle import _native


@dataclass(frozen=True)
class Device:
    api: str
    id: str  # what `device=` takes
    name: str
    details: str
    memory_bytes: int
    units: int  # threads, multiprocessors or compute units
    is_gpu: bool
    features: str
    uuid: str
    platform: str
    unavailable: str | None  # why the API has no device


def devices(*, with_unavailable: bool = False) -> list[Device]:
    """Every device present. `with_unavailable` adds an entry for each API that has none."""
    listed = [Device(**fields) for fields in _native.devices()]
    return [device for device in listed if with_unavailable or device.unavailable is None]
