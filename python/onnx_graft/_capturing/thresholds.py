"""The lengths and positions at which a config may make a model change its ways."""

import re
from collections.abc import Iterator
from typing import Any

# A wrong guess here only adds a trial. The far end of the context is tried whatever its name.
OF_THE_CACHE = re.compile("window|chunk|span|floor_scale|index_topk|local_attention")
OF_POSITIONS = re.compile("position|seq_len")


def _counts_in(value: Any, name: str = "") -> Iterator[tuple[str, int]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _counts_in(item, f"{name}.{key}")
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _counts_in(item, name)
    elif type(value) is int and value > 1:
        yield name, value


def context_of(config: Any) -> int | None:
    names = ("max_position_embeddings", "max_target_positions")
    return next((size for name in names if (size := getattr(config, name, None))), None)


def _named(config: Any, words: re.Pattern[str]) -> list[int]:
    counts = {count for name, count in _counts_in(config.to_dict()) if words.search(name)}
    return sorted(count for count in counts if count < (context_of(config) or count + 1))


def windows_of(config: Any) -> list[int]:
    return _named(config, OF_THE_CACHE)


def spans_of(config: Any) -> list[int]:
    """Rotations may be scaled in one way up to each of these positions, and in another after."""
    return [*_named(config, OF_POSITIONS), *filter(None, [context_of(config)])]
