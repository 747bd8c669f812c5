"""Kinds of option that the verbs share."""

import argparse
from typing import Any


class Names(argparse.Action):
    """Gathers names that are separated by spaces or commas, over repeats of the flag."""

    def __call__(self, parser: Any, args: Any, values: Any, option: str | None = None) -> None:
        """Add the names in `values` to those given so far."""
        names = [name.strip() for word in values for name in word.split(",") if name.strip()]
        setattr(args, self.dest, [*(getattr(args, self.dest) or ()), *names])


GENES: dict[str, Any] = {"nargs": "+", "action": Names, "metavar": "GENE"}
