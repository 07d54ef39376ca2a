"""Matching the channels of surface files to those that a model was trained on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from monai_surfreg.errors import InputError
from monai_surfreg.io.tables import column_name


def _usable(names: Sequence[str]) -> list[str] | None:
    """The names, normalised as those of a manifest's columns, if they tell all the channels apart."""
    keys = [column_name(name) for name in names]
    return keys if all(keys) and len(set(keys)) == len(keys) else None


def agree_on_channels(names_by_case: Sequence[Sequence[str]]) -> list[str]:
    """The channels of a training set: by name if its files share names, else empty strings, for matching by position.

    Some pipelines put the person's id into each name, so that no two files share any.
    """
    count = Counter(map(len, names_by_case)).most_common(1)[0][0]
    named = [names for names in map(_usable, names_by_case) if names and len(names) == count]
    sets = Counter(map(frozenset, named))
    if not named:
        return [""] * count
    commonest, votes = sets.most_common(1)[0]
    overlapping = len(frozenset.union(*sets)) < count * len(sets)
    reordered = len(set(map(tuple, named))) > len(sets)
    if overlapping or reordered or votes > 0.75 * len(named):
        return next(names for names in named if frozenset(names) == commonest)
    return [""] * count


def channel_order(found: Sequence[str], wanted: Sequence[str], source: object) -> list[int]:
    """Which of a file's channels is each of the ``wanted`` ones."""
    names = _usable(found)
    if names and all(wanted):
        if not set(wanted) <= set(names):
            raise InputError(
                f"{source} has the channels {', '.join(names)}, but the model takes {', '.join(wanted)}; "
                "name them with image_<channel> columns"
            )
        return [names.index(name) for name in wanted]
    if any(column_name(name) in set(wanted) - {"", expected} for name, expected in zip(found, wanted, strict=False)):
        raise InputError(f"{source} names only some of its channels, and not in the order {', '.join(wanted)}")
    if len(found) != len(wanted):
        raise InputError(f"{source} has {len(found)} channels, but the model takes {len(wanted)}")
    return list(range(len(wanted)))
