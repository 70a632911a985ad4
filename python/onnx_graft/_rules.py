"""The user's own surgeons, with conditions in Python."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx_graft import _native
from onnx_graft._errors import Error, UsageError
from onnx_graft._source import StrPath


class Decline(Exception):
    """Raised by a condition to leave a site as it is. Its text is the reason in the report."""


@dataclass(frozen=True)
class Value:
    """What is proved of a value of the model.

    Attributes:
        name: Its name in the model.
        dtype: As in ONNX's text syntax, such as "float16". None if unknown.
        shape: Numbers, symbolic sizes such as "B*S", and None for a size that is unknown.
            None if even the rank is unknown.
    """

    name: str
    dtype: str | None
    shape: tuple[int | str | None, ...] | None
    _constant: _native.Constant | None = field(repr=False, compare=False)

    @property
    def is_constant(self) -> bool:
        """Whether the value is the same for every input."""
        return self._constant is not None

    def elements(self) -> list[float] | list[int]:
        """Load all the numbers of a constant, in row-major order.

        Raises:
            Decline: The value is not a constant.
        """
        if self._constant is None:
            raise Decline(f"{self.name!r} must be a constant")
        return self._constant.elements()


@dataclass(frozen=True)
class Match:
    """A site where a pattern matched, in the pattern's names. `match["x"]` is a `Value`.

    Attributes:
        surgeon: The name of the rule.
        values: Its inputs, and the values inside it.
        attributes: What each `@name` holds: a number, a string, a list, a `Value` or None.
        sizes: The sizes that its shapes name.
    """

    surgeon: str
    values: Mapping[str, Value]
    attributes: Mapping[str, Any]
    sizes: Mapping[str, int | str | None]

    def __getitem__(self, name: str) -> Value:
        return self.values[name]


Condition = Callable[[Match], bool]


class Rules:
    """Surgeons that are written as pairs of ONNX functions, for `apply(rules=...)`.

    Args:
        source: The text of a rule file.
        where: Asked at each site where the rule's own conditions are proved. It returns whether
            to rewrite, or raises `Decline` with a reason. It may be asked about a site again.
        origin: What messages call the text.

    Raises:
        UsageError: The text has a mistake. The message gives its line.
    """

    def __init__(
        self, source: str, *, where: Condition | None = None, origin: str = "<rules>"
    ) -> None:
        _native.check_rules(source, origin)
        self._source = source
        self._where = where
        self._origin = origin

    @classmethod
    def read(cls, path: StrPath, *, where: Condition | None = None) -> "Rules":
        """The same from a file."""
        try:
            source = Path(path).read_text(encoding="utf-8")
        except OSError as error:
            raise Error(f"{path}: cannot read it: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise UsageError(f"{path}: this is not a text file") from error
        return cls(source, where=where, origin=str(path))


def native_rules(rules: Rules) -> tuple[str, str, Callable[..., str | None] | None]:
    where = rules._where
    if where is None:
        return rules._source, rules._origin, None

    def reason_to_decline(
        surgeon: str, values: dict[str, Any], attributes: dict[str, Any], sizes: dict[str, Any]
    ) -> str | None:
        match = Match(
            surgeon,
            {name: Value(*facts) for name, facts in values.items()},
            {name: Value(*a) if isinstance(a, tuple) else a for name, a in attributes.items()},
            sizes,
        )
        try:
            verdict = where(match)
        except Decline as decline:
            return str(decline)
        # A reason that is returned rather than raised would otherwise count as a yes.
        if verdict not in (True, False):
            raise TypeError(f"a condition returns True or False, not {verdict!r}")
        return None if verdict else "the condition does not hold"

    return rules._source, rules._origin, reason_to_decline
