"""What the surface transforms share: finding a map's sphere, and their dictionary form."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform
from torch import Tensor

from monai_surfreg.errors import InputError


def surface_meta(data: Any, key: str, given: Any = None) -> str:
    """Look up what a map's metadata says about it.

    Args:
        data: a map, or a batch of them.
        key: ``"sphere"`` or ``"hemisphere"``.
        given: used if the metadata has no value.

    Returns:
        The value, as text.

    Raises:
        InputError: if there is none, or the maps of a batch differ in it.
    """
    found = data.meta.get(key) if isinstance(data, MetaTensor) else None
    values = set(found) if isinstance(found, list | tuple) else {found or given}
    if len(values) > 1:
        raise InputError(f"the maps of this batch differ in their {key}; apply this transform before batching")
    if not (value := values.pop()):
        raise InputError(f"these values have no {key}; read them with LoadSurface, or pass {key}= to the transform")
    return str(value)


def with_meta(values: Tensor, like: Any, **changes: str) -> Tensor:
    """Give a transform's result the metadata of its input.

    Args:
        values: the plain result.
        like: the input.
        changes: entries to replace, for every map of a batch.

    Returns:
        A ``MetaTensor``, or ``values`` if ``like`` is plain.
    """
    if not isinstance(like, MetaTensor):
        return values
    result = MetaTensor(values).copy_meta_from(like, copy_attr=False)
    result.meta = {
        **like.meta,
        **{key: [value] * len(like) if like.is_batch else value for key, value in changes.items()},
    }
    result.applied_operations = list(like.applied_operations)
    return result


class EachKeyTransform(MapTransform):
    """A dictionary transform that applies one array transform to each key.

    Args:
        keys: where the values are.
        transform: the array transform.
        allow_missing_keys: pass over absent keys instead of raising.
    """

    def __init__(self, keys: KeysCollection, transform: Callable[[Any], Any], allow_missing_keys: bool) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = transform

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Transform each key's value."""
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}
