"""Components in a model directory: one safetensors file each, with the JSON metadata in its header."""

import functools
import json
from collections.abc import Mapping

import numpy as np
import safetensors
import safetensors.numpy

from torsor.io.components import Component
from torsor.storage.directory import ModelDirectory
from torsor.storage.manifest import FileNames

_ROLE_PREFIX = "component:"


def write_components(directory: ModelDirectory, components: Mapping[str, Component]) -> FileNames:
    """Write `components` to `directory`, and return their entries for the manifest's `files`."""
    files = {}
    for name, component in components.items():
        arrays = {key: np.asarray(array, order="C") for key, array in component.arrays.items()}
        header = {"json": json.dumps(dict(component.metadata))}
        write = functools.partial(safetensors.numpy.save_file, arrays, metadata=header)
        files[_ROLE_PREFIX + name] = [directory.add_file("component", ".safetensors", write)]
    return files


def read_components(directory: ModelDirectory, files: FileNames) -> dict[str, Component]:
    """Return the components that the manifest's `files` lists, by name."""
    components = {}
    for role, names in files.items():
        if role.startswith(_ROLE_PREFIX):
            with safetensors.safe_open(directory.verify_file(names[0]), "numpy") as file:
                metadata = json.loads(file.metadata()["json"])
                components[role.removeprefix(_ROLE_PREFIX)] = Component(metadata, file.get_tensors())
    return components
