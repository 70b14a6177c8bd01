"""Describes the software and hardware of a run."""

import jax

from torsor.config.settings import Settings
from torsor.devices.machine import find_devices
from torsor.pipelines.version import __version__
from torsor.storage.metadata import Provenance


def collect_provenance(settings: Settings, command: tuple[str, ...] | None) -> Provenance:
    """Return the provenance of a run with `settings` that `command` started."""
    devices = find_devices(settings.devices)
    device = f"{len(devices)} x {devices[0].device_kind}"
    return Provenance(__version__, jax.__version__, device, command)
