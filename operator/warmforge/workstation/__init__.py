"""Building on a contributor's own machine with CI's cache: the logic of `cache connect` and `repro`."""
