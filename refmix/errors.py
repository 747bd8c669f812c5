"""The package's exception and warning, and the wording that their messages share."""

from collections.abc import Iterable


class InputError(ValueError):
    """The data or an argument cannot be used; the message names the cause."""


class RefmixWarning(UserWarning):
    """A result was produced, but it needs the user's attention."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join `items` for a message, and count those past the first `most`."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
