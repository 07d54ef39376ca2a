"""Networks that remember how they were built."""

from __future__ import annotations

from typing import Any

from torch import nn


class DescribedNetwork(nn.Module):
    """A network that a model file can rebuild. A subclass begins with ``super().__init__(locals())``.

    Attributes:
        arguments: the constructor's arguments, which must be expressible in JSON.
    """

    def __init__(self, arguments: dict[str, Any]) -> None:
        super().__init__()
        self.arguments = {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
