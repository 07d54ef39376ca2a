"""Where, and at what precision, networks run."""

from __future__ import annotations

import torch

from monai_surfreg.errors import InputError

PRECISIONS = ("bfloat16", "float32")


def select_device(name: str | torch.device | None = None) -> torch.device:
    """The named device; by default CUDA where there is one, else the CPU."""
    try:
        # A tensor's device has an index, which holds in every thread; a bare "cuda" does not.
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError, TypeError) as error:  # a build without CUDA asserts
        raise InputError(
            f"the device {name} is not available here; use cpu, or cuda on a machine with a GPU"
        ) from error


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def autocast(device: torch.device, precision: str | None = None) -> torch.autocast:
    """The context for a forward pass; by default bfloat16 where that is native, else float32."""
    if precision not in (None, *PRECISIONS):
        raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, got {precision!r}")
    enabled = has_native_bfloat16(device) if precision is None else precision == "bfloat16"
    return torch.autocast(device.type, torch.bfloat16, enabled)
