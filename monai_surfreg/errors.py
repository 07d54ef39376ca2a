"""The one exception that means "the input is wrong", as opposed to "the program is"."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """A mistake in a file or an option. Its message names the culprit and, where there is one, the mend."""


def raise_problems(problems: Sequence[str]) -> None:
    """Raise one :class:`InputError` that lists every problem, so that a user mends them all in one go."""
    distinct = list(dict.fromkeys(problems))
    if len(distinct) == 1:
        raise InputError(distinct[0])
    if distinct:
        raise InputError("\n  ".join([f"{len(distinct)} problems:", *distinct]))


def find_input_error(error: BaseException | None) -> InputError | OSError | None:
    """The user's mistake or file-system fault behind ``error``, which MONAI may have wrapped many times."""
    while error is not None and not isinstance(error, InputError | OSError):
        error = error.__cause__
    return error


def blame_input(error: Exception) -> InputError:
    """The user's mistake behind ``error``. Any other cause, a bug or a full disk, is raised."""
    if not isinstance(cause := find_input_error(error), InputError):
        raise error
    return cause


@contextmanager
def reading(path: str | Path, kind: str) -> Iterator[None]:
    """Blame ``path`` for whatever a third-party parser raises: each has its own exceptions for a broken file."""
    if not Path(path).exists():
        raise InputError(f"{path} does not exist; check the path of this {kind}")
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = (str(error).strip().splitlines() or [type(error).__name__])[-1]
        raise InputError(f"{path} is not a readable {kind}: {reason}") from error
