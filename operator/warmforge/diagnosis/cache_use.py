"""What the cache did for one job, in sentences."""

from warmforge.api.job import CacheUse
from warmforge.telemetry.words import span


def cache_sentences(use: CacheUse) -> list[str]:
    """Gives counts, and no hit rate, because that leaves out the compiles that bypassed the cache."""
    sentences = []
    if lookups := (use.hits or 0) + (use.misses or 0):
        saved = f", which saved {span(use.saved_seconds)} of compile time" if use.saved_seconds else ""
        sentences.append(f"The cache had {use.hits or 0} of the {lookups} results that the job asked for{saved}.")
    return sentences + [cause.message for cause in (use.miss_cause, use.bypass_cause) if cause]
