import gc
import os
import shutil
import signal
import tempfile
from pathlib import Path

# The libraries read these when they are imported: no network, and no trace in the user's caches.
os.environ["HF_HOME"] = tempfile.mkdtemp(prefix="vanilla-transformer-tests-")
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_HUB_DISABLE_XET"] = "1"
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"

# With PyTorch and Transformers imported, garbage collection is slow, so it runs less often.
gc.set_threshold(50_000, 20, 20)

import pytest  # noqa: E402

# Under `nohup` SIGHUP is switched off, and a command leaves it so. With a handler, it can be tested.
if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The folder of a tiny model that the command line trained on `sample`. Do not change it."""
    from filelock import FileLock

    from vanilla_transformer.cli import main

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "trained"
    with FileLock(f"{folder}.lock"):  # workers share it: the command leaves a finished run alone
        flags = ["--data", "sample", "--preset", "tiny", "--augment", "0", "--output", str(folder)]
        assert main(["train", *flags]) == 0
    return folder


@pytest.fixture(autouse=True)
def blank_curves(request, monkeypatch):
    """Drawing its curve is a quarter of a tiny run, so only the tests of pictures do it."""
    if request.path.name not in ("test_card.py", "test_scripts.py"):
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: Path(path).touch())


@pytest.fixture
def two_threads():
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def exported(trained):
    """`trained` for CTranslate2, in int8 and with a lexicon. Do not change it."""
    from filelock import FileLock

    from vanilla_transformer.cli import main

    pytest.importorskip("ctranslate2")
    folder = trained.with_name("exported")
    flags = "--to ctranslate2 --quantization int8 --lexicon sample"
    with FileLock(f"{folder}.lock"):
        assert folder.exists() or not main(
            ["export", f"--model={trained}", f"--output={folder}", *flags.split()]
        )
    return folder


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)
