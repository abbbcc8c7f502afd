"""Training, search, scoring and `explain` on a pretend accelerator, where a stray CPU tensor fails."""

from concurrent.futures import ProcessPoolExecutor

from pretend_user import use_everything
from runs import FORK, posix_only, write_corpus


@posix_only
def test_no_tensor_is_left_on_the_cpu(trained, tmp_path):
    with ProcessPoolExecutor(1, FORK) as pool:
        pool.submit(use_everything, trained, write_corpus(tmp_path / "corpus"), tmp_path).result()
