"""The device has no graph capture. These names can be imported, and raise when they are used."""

from __future__ import annotations

from typing import Any

from piton.errors import UnsupportedError

__all__ = ["ExternalEvent", "NPUGraph", "graph", "graph_pool_handle"]


class _NeedsCapture:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UnsupportedError(
            f"torch.npu.{type(self).__name__} is not supported, since Piton captures no graphs: "
            "run the work eagerly. Simulated times leave out the host's launch cost anyway"
        )


class NPUGraph(_NeedsCapture):
    pass


class ExternalEvent(_NeedsCapture):
    pass


class graph(_NeedsCapture):
    pass


class graph_pool_handle(_NeedsCapture):
    pass
