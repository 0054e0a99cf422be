"""What a model's importer may find that it lacks. The model supplies it, and imports again."""

from __future__ import annotations

from tensorweld.support.errors import TracingError

# The hidden input of a model that draws random numbers: an i64[2] of fresh entropy and the call's number.
RANDOM_STATE = "$random_state"


class NeedsValues(TracingError):
    """Small inputs decide the program's structure, as axes do, and so must come as constants."""

    def __init__(self, names: set[str]) -> None:
        super().__init__(f"the values of the inputs {sorted(names)} decide the program's structure")
        self.names = names


class NeedsRandomState(TracingError):
    def __init__(self) -> None:
        super().__init__("the model draws random numbers")
