"""Suggesting the name that a user probably meant."""

import difflib
from collections.abc import Iterable


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the nearest choice, with a space before it; empty if none is near."""
    choices = list(choices)
    leaf = word.rpartition(".")[2]
    misplaced = [choice for choice in choices if choice.endswith(f".{leaf}")]
    nearest = difflib.get_close_matches(word, misplaced or choices, 1, 0 if misplaced else 0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""
