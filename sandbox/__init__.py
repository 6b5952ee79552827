"""A local cluster with a stand-in GitHub and runner, for the demo and the tests. It is not shipped to users."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
