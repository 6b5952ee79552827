"""The logic of the commands that only look: `why`, `status`, `doctor`, `lint` and `report`. Prints nothing."""
