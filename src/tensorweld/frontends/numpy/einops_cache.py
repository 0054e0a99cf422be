"""Keeps traced sizes symbolic on their way through einops.

einops memoises its arithmetic on shapes, and hashing a traced size pins it. The arithmetic itself works on symbols,
so traced sizes are led past the cache. If einops moves that cache, they are merely pinned.
"""

from __future__ import annotations

import sys
from functools import wraps
from typing import Any

from tensorweld.frontends.numpy.stand_in import holds_stand_in

_MODULE, _CACHED_FUNCTION = "einops.einops", "_reconstruct_from_shape"


def bypass_einops_cache() -> None:
    """Does nothing unless einops is loaded, and nothing a second time."""
    module = sys.modules.get(_MODULE)
    cached: Any = getattr(module, _CACHED_FUNCTION, None)
    if not hasattr(cached, "cache_info"):
        return

    @wraps(cached)
    def cached_unless_traced(*args: Any, **kwargs: Any) -> Any:
        return (cached.__wrapped__ if holds_stand_in(args) else cached)(*args, **kwargs)

    setattr(module, _CACHED_FUNCTION, cached_unless_traced)
