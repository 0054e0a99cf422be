"""What every reader of models refuses in the same way."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorweld.support.errors import UnsupportedError


class MissingOperatorsError(UnsupportedError):
    users: Mapping[str, Sequence[str]]  # The nodes that use each operator.


def refuse_operators(users: Mapping[str, Sequence[str]]) -> None:
    """One error for all the operators that are missing, so that a user learns the whole gap at once."""
    if users:
        listed = (
            f"\n  {name}: {first}{f' and {len(others)} more' if others else ''}"
            for name, (first, *others) in sorted(users.items())
        )
        error = MissingOperatorsError(f"the model uses operators that are not supported:{''.join(listed)}")
        error.users = users
        raise error
