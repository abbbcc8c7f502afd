"""Results on standard output. Progress and messages on standard error, which may be gone at any moment."""

import logging
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

logger = logging.getLogger("vanilla_transformer")
SHOWN = 3  # warnings of one kind, before the rest are only counted
_warnings: ContextVar[Counter[str] | None] = ContextVar("warnings", default=None)


class StandardError:
    """Standard error, as a stream whose loss does not end the work that reports on it."""

    encoding = property(lambda _: getattr(sys.stderr, "encoding", None) or "ascii")

    def write(self, text: str) -> None:
        try:
            sys.stderr.write(text)
            sys.stderr.flush()
        except (OSError, ValueError, AttributeError):
            # Python flushes once more at exit, and would fail the process for it.
            with suppress(OSError, ValueError, AttributeError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), sys.stderr.fileno())

    def flush(self) -> None:
        """Each write has flushed."""

    def isatty(self) -> bool:
        return sys.stderr is not None and not sys.stderr.closed and sys.stderr.isatty()

    def fileno(self) -> int:
        return sys.stderr.fileno()


def print_lines(lines: Iterable[str]) -> None:
    """On standard output, and flushed: the reader may be waiting for them."""
    sys.stdout.writelines(line + "\n" for line in lines)
    sys.stdout.flush()


def print_scores(scores: dict[str, Any], corpus: str, split: str | None) -> None:
    corpus = "sample (synthetic)" if corpus == "sample" else corpus
    print(f"{corpus}, {split}, {scores['sentences']:,} sentences" if split else corpus)
    print(f"BLEU {figure(scores, 'bleu')}  {scores['signature']}")
    print(f"chrF {figure(scores, 'chrf')}  {scores['chrf_signature']}")


def figure(scores: dict[str, Any], metric: str) -> str:
    """Of several runs, the mean and the standard deviation."""
    return f"{scores[metric]:.2f}" + (f" (sd {scores[f'{metric}_sd']:.2f})" if "runs" in scores else "")


@contextmanager
def showing_messages(always: bool = False) -> Iterator[None]:
    """Show our messages, unless the user's logging takes them."""
    with ExitStack() as restore:
        if always or not logger.hasHandlers():
            handler = logging.StreamHandler(StandardError())
            logger.addHandler(handler)
            restore.callback(logger.removeHandler, handler)
            if logger.level == logging.NOTSET:
                logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)
                restore.callback(logger.setLevel, logging.NOTSET)
        yield


@contextmanager
def no_progress_bars() -> Iterator[None]:
    """Hide the progress bars that Transformers shows for loading and saving weights."""
    from transformers.utils.logging import EmptyTqdm, set_tqdm_hook

    before = set_tqdm_hook(lambda _factory, args, kwargs: EmptyTqdm(*args, **kwargs))
    try:
        yield
    finally:
        set_tqdm_hook(before)


@contextmanager
def few_warnings() -> Iterator[None]:
    """In this block, `warn_sparingly` shows only the first few warnings of a kind. A count follows."""
    if _warnings.get() is not None:
        yield
        return
    token = _warnings.set(Counter())
    try:
        yield
    finally:
        count_warnings()
        _warnings.reset(token)


def count_warnings() -> None:
    """Give the counts of `few_warnings` now, and start afresh."""
    counts = _warnings.get() or Counter()
    for kind, count in counts.items():
        if count > SHOWN:
            logger.warning("In all, %s %s.", f"{count:,}", kind)
    counts.clear()


def warn_sparingly(message: str, kind: str) -> None:
    """`kind` completes "In all, 300 ..."."""
    if (counts := _warnings.get()) is not None:
        counts[kind] += 1
    if counts is None or counts[kind] <= SHOWN:
        logger.warning("%s", message)
