"""Installs the wheel in a temporary directory, and runs the manual's examples for one framework there.

Usage: check_install.py WHEEL MANUAL FRAMEWORK
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS_DIRECTORY = Path(__file__).parent.parent / "tests"


def main() -> None:
    wheel_path, manual_path, framework = sys.argv[1:]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", directory / "venv"], check=True)
        python_path = directory / "venv" / "bin" / "python"
        # Without an index, pip fails unless the environment satisfies the wheel's requirements.
        requirement = f"{wheel_path}[{framework.replace('_', '-')}]"
        subprocess.run([python_path, "-m", "pip", "install", "--quiet", "--no-index", "--no-cache-dir", requirement], check=True)
        shutil.copytree(TESTS_DIRECTORY, directory / "tests")
        subprocess.run([python_path, "tests/run_manual.py", manual_path, framework], cwd=directory, check=True)


if __name__ == "__main__":
    main()
