"""Explains why no pool serves a job's labels. `why` and `lint` share these messages."""

import difflib
from collections.abc import Iterable, Sequence

from warmforge.model import Pool

_HOSTED = ("ubuntu-", "windows-", "macos-")


def is_hosted(labels: Sequence[str]) -> bool:
    return len(labels) == 1 and labels[0].startswith(_HOSTED)


def covering(repository: str, pools: Iterable[Pool]) -> list[Pool]:
    return [
        pool
        for pool in pools
        if pool.spec.github.target.covers(repository)
        and repository in (pool.spec.github.only_repositories or {repository})
    ]


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    return next((f"Did you mean `{guess}`?" for guess in difflib.get_close_matches(word, known, n=1)), None)


def unmatched(labels: Sequence[str], pools: Sequence[Pool]) -> tuple[str, str]:
    """The cause and the fix. `labels` are in lower case."""
    own = sorted({label.lower() for pool in pools for label in pool.spec.own_labels(pool.name)})
    known = {label.lower() for pool in pools for label in pool.spec.runner_labels(pool.name)}
    choices = f"Pools serve: {', '.join(own) or 'nothing in this repository'}."
    for label in (label for label in labels if label not in known):
        if is_hosted(labels):
            return f"The job asks for `{label}`, which is a label of GitHub's own runners.", choices
        return f"No pool has the label `{label}`.", did_you_mean(label, known) or choices
    if set(labels).isdisjoint(own):
        return "The job's runs-on names none of a pool's own labels, so no pod starts for it.", choices
    return f"No single pool has all of the job's labels ({', '.join(labels)}).", "Remove a label, or add it to a pool."
