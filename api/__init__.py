"""Judge your own kernel, or a model, from Python. docs/api.md has examples."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opparity import strategies as strategies
    from opparity.harness.api.kernels import assert_conforms, cases
    from opparity.harness.api.matching import assert_matches
    from opparity.harness.api.models import check, compare, verify

    __version__: str
else:

    def __getattr__(name: str) -> object:
        """Nothing loads before it is used: the command limits NumPy's threads first."""
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        if name == "strategies":
            return importlib.import_module(f"{__name__}.strategies")
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        homes = {
            "assert_matches": "matching",
            **dict.fromkeys(("check", "compare", "verify"), "models"),
        }
        module = homes.get(name, "kernels")
        return getattr(importlib.import_module(f"{__name__}.harness.api.{module}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "__version__",
    "assert_conforms",
    "assert_matches",
    "cases",
    "check",
    "compare",
    "verify",
]
