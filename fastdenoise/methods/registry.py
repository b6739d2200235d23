"""The table of methods. Importing it imports neither NumPy nor Numba."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from fastdenoise.exceptions import SettingError
from fastdenoise.methods.config import HPD, Adaptive, Cluster, MethodConfig

if TYPE_CHECKING:
    from fastdenoise.methods.interfaces import Method


class MethodEntry(NamedTuple):
    """A method's configuration class, and a function that imports its implementation."""

    config_class: type[MethodConfig]
    load: Callable[[], "Method"]


def _load_adaptive() -> "Method":
    from fastdenoise.methods.adaptive import method

    return method


def _load_hpd() -> "Method":
    from fastdenoise.methods import hpd

    return hpd


def _load_cluster() -> "Method":
    from fastdenoise.methods import cluster

    return cluster


METHODS = {
    Adaptive.name: MethodEntry(Adaptive, _load_adaptive),
    HPD.name: MethodEntry(HPD, _load_hpd),
    Cluster.name: MethodEntry(Cluster, _load_cluster),
}


def get_method(name: str) -> "Method":
    """Return a method's implementation, importing it on first use.

    Parameters
    ----------
    name : str
        A key of `METHODS`.
    """
    return METHODS[name].load()


def resolve_method_config(method: object) -> MethodConfig:
    """Return the configuration that the `method` option denotes.

    Parameters
    ----------
    method : str or MethodConfig
        A name selects that method's defaults. Any other value raises `SettingError`.
    """
    if isinstance(method, MethodConfig):
        return method
    if not isinstance(method, str) or method not in METHODS:
        raise SettingError(
            f"method must be one of {', '.join(METHODS)}, or a settings object, not {method!r}"
        )
    return METHODS[method].config_class()


def parse_method_config(method: str, texts: Mapping[str, str]) -> MethodConfig:
    """Return a method's configuration from command-line strings.

    Parameters
    ----------
    method : str
        A key of `METHODS`.
    texts : mapping of str to str
        Field names and values. Names are case-insensitive, and may have hyphens for underscores.
    """
    config = resolve_method_config(method)
    field_types = {field.name: field.metadata["type"] for field in dataclasses.fields(config)}
    values = {}
    for key, text in texts.items():
        name = key.lower().replace("-", "_")
        if name not in field_types:
            known = ", ".join(field_types) or "none, so choose hpd or cluster"
            raise SettingError(f"{method} has no setting {key!r}: it has {known}")
        try:
            values[name] = field_types[name](text)
        except ValueError:
            values[name] = text  # the field's validation reports the expected type and range
    return dataclasses.replace(config, **values)
