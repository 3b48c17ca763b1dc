"""The error that stands for a user's mistake."""

import dataclasses
import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Bad input or settings. The command line prints the message without a traceback."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that does not exist, which offers the nearest one that does."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return UserError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(choices)}.")


def check_options(names: Iterable[str], kind: type) -> None:
    """Refuses a name that is no field of this dataclass."""
    known = [field.name for field in dataclasses.fields(kind)]
    for name in names:
        if name not in known:
            raise unknown("option", name, known)
