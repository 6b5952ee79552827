"""The life of a runner pod, from its creation to its removal."""
