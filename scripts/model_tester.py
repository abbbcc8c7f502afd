"""Run Transformers' own suite for models, `ModelTesterMixin`, against our four classes.

    python scripts/model_tester.py [PYTEST ARGUMENTS]

The suite is not in Transformers' wheel, so pip fetches the installed version's source distribution into
`build/`, once. `model_tester_cases.py` describes our classes to it.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The suite imports these, but the source distribution leaves them out.
ABSENT_MIXINS = {
    "exporters/test_export.py": "ExportTesterMixin",
    "generation/test_utils.py": "GenerationTesterMixin",
}


def fetch_suite(release: str) -> Path:
    """The folder from which the suite can be imported as the package `transformers_tests`."""
    folder = ROOT / "build" / f"transformers-tests-{release}"
    if folder.exists():
        return folder
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        download = ["download", "--quiet", "--no-deps", "--no-binary", "transformers", "--dest", scratch]
        subprocess.run([sys.executable, "-m", "pip", *download, f"transformers=={release}"], check=True)
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
            suite = archive.extractfile(f"transformers-{release}/tests/test_modeling_common.py")
            assert suite is not None
            files = {name: f"class {mixin}: ...\n".encode() for name, mixin in ABSENT_MIXINS.items()}
            files["test_modeling_common.py"] = suite.read()
        for name, content in files.items():
            path = Path(scratch, "ready", "transformers_tests", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        Path(scratch, "ready").rename(folder)  # an interrupted fetch leaves nothing half made
    return folder


def main() -> int:
    paths = [str(fetch_suite(version("transformers"))), str(ROOT), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "HF_HUB_OFFLINE": "1"}
    cases = ROOT / "scripts" / "model_tester_cases.py"
    command = [sys.executable, "-m", "pytest", "-q", "--disable-warnings", str(cases), *sys.argv[1:]]
    return subprocess.run(command, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
