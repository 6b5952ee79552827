"""Has an earlier release store one of everything, for the upgrade tests. Run it as root, from the checkout:

    .venv/bin/python tests/upgrade/make_fixtures.py 828910c

It unpacks that commit, and runs `fill.py` there, with the release's own programs and test harness.
A release's fixtures are made once, and never edited.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def main(release):
    checkout = Path(__file__).resolve().parents[2]
    output = checkout / "tests/upgrade" / release
    output.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", release], cwd=checkout, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
        shutil.copy(checkout / "tests/support/released.py", f"{folder}/tests/support")
        script = shutil.copy(checkout / "tests/upgrade/fill.py", f"{folder}/tests/integration/operator")
        environment = os.environ | {"WARMFORGE_FIXTURES": str(output), "PYTHONPATH": f"{folder}/operator"}
        command = [sys.executable, "-m", "pytest", "-q", "-o", "python_functions=fill_*", script, *sys.argv[2:]]
        return subprocess.run(command, cwd=folder, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
