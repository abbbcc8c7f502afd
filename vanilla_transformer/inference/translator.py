"""Text in, text out."""

import logging
import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import torch
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ..configuration_vanilla_transformer import VanillaTransformerConfig
from ..documents.sentences import has_words, join_sentences, split_line
from ..errors import UserError
from ..modeling_vanilla_transformer import IGNORED, VanillaTransformerForConditionalGeneration
from ..runtime.devices import choose_device
from ..runtime.threads import side_by_side
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .loading import load_model
from .search import beam_search, default_search

logger = logging.getLogger(__name__)
R = TypeVar("R")
MAX_BEAMS = 1000
WORKERS = 4  # batches in flight on a CPU; more would queue for the interpreter's lock
MAX_SEGMENT = 4096  # tokens in a segment that is taken whole; attention's memory grows with the square


class Translation(NamedTuple):
    text: str
    score: float  # log-probability, divided by the length penalty


class Translator:
    """Translates and scores text with a trained model, on the model's device.

    `batch_size` is how many sentences are worked on together (fewer, if they are long). It changes speed
    and memory, not results. `beams` and `length_penalty` default to the model's generation config, and
    failing that to the paper's 4 and 0.6.
    """

    def __init__(
        self,
        model: VanillaTransformerForConditionalGeneration,
        tokenizer: VanillaTransformerTokenizer,
        *,
        batch_size: int | None = None,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise UserError(f"The batch size must be at least 1, not {batch_size}.")
        self.model, self.tokenizer = model.eval(), tokenizer
        self.batch_size = batch_size or (128 if model.device.type == "cpu" else 1024)

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        *,
        device: str | torch.device | None = None,
        dtype: torch.dtype = torch.float32,
        batch_size: int | None = None,
        **hub_options: Any,
    ) -> Self:
        """Load a folder or a Hub id, onto the GPU if there is one and `device` says nothing else."""
        device = choose_device(device)
        model, tokenizer = load_model(name, dtype, **hub_options)
        return cls(model.to(device), tokenizer, batch_size=batch_size)

    def translate(
        self,
        texts: Iterable[str],
        *,
        beams: int | None = None,
        length_penalty: float | None = None,
        split_sentences: bool = True,
    ) -> list[str]:
        """One translation for each text, with as many lines as the text has.

        Each line is split into sentences, which are translated and rejoined. A line with no words comes
        back as it is. With `split_sentences=False` each text is one segment, as in a test set.
        """
        if not split_sentences:
            found = self.n_best(texts, 1, beams=beams, length_penalty=length_penalty)
            return [best.text for (best,) in found]
        documents = [[(line, self._segments(line)) for line in text.split("\n")] for text in _listed(texts)]
        segments = [
            segment for lines in documents for _, parts in lines for segment in parts if has_words(segment)
        ]
        done = iter(
            self.translate(segments, beams=beams, length_penalty=length_penalty, split_sentences=False)
        )
        language = self.model.config.target_language
        return [
            "\n".join(
                join_sentences([next(done) if has_words(p) else p for p in parts], language)
                if parts
                else line
                for line, parts in lines
            )
            for lines in documents
        ]

    def n_best(
        self, texts: Iterable[str], n: int, *, beams: int | None = None, length_penalty: float | None = None
    ) -> list[list[Translation]]:
        """The `n` best translations of each text, taken whole, best first. A blank text has one: ""."""
        usual_beams, usual_alpha = default_search(self.model)
        beams = max(usual_beams, n) if beams is None else beams
        alpha = usual_alpha if length_penalty is None else length_penalty
        if not 1 <= beams <= MAX_BEAMS:
            raise UserError(f"The number of beams must be from 1 to {MAX_BEAMS}, not {beams}.")
        if not 1 <= n <= beams:
            raise UserError(f"An n-best list needs n from 1 to the number of beams ({beams}), not {n}.")
        if not 0 <= alpha <= 10:
            raise UserError(f"The length penalty must be from 0 to 10, not {alpha}.")
        texts = _listed(texts)
        sources = self._encode(texts)
        wanted = [i for i, text in enumerate(texts) if text.strip()]
        found = self._in_batches(
            lambda batch: beam_search(self.model, [sources[i] for i in batch], beams, alpha, n),
            {i: len(sources[i]) for i in wanted},
            max(1, self.batch_size * 4 // max(beams, 4)),
        )
        results = [[Translation("", 0.0)] for _ in texts]
        for i, hypotheses in found.items():
            if not hypotheses:
                raise UserError("The model's scores are not finite numbers: its weights are damaged.")
            if hypotheses[0].tokens[-1] != self.model.config.eos_token_id:
                logger.warning("The translation of %r was stopped at its length limit.", texts[i][:60])
            decoded = self.tokenizer.backend_tokenizer.decode
            results[i] = [Translation(" ".join(decoded(h.tokens).split()), h.score) for h in hypotheses]
        return results

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[float]:
        """Each target's mean log-probability per token, given its source. Poor pairs score low."""
        inputs, outputs = self._encode(_listed(sources)), self._encode(_listed(targets))
        if len(inputs) != len(outputs):
            raise UserError(f"There are {len(inputs)} sources and {len(outputs)} targets.")

        @torch.inference_mode()
        def score_batch(batch: list[int]) -> list[float]:
            ids, labels = (
                pad_sequence([torch.tensor(side[i]) for i in batch], True, IGNORED).to(self.model.device)
                for side in (inputs, outputs)
            )
            shifted = self.model.prepare_decoder_input_ids_from_labels(labels)
            logits = self.model(ids.clamp(min=0), ids >= 0, shifted, use_cache=False).logits
            losses = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
            return (-losses.view_as(labels).sum(1) / (labels != IGNORED).sum(1)).tolist()

        lengths = {i: max(map(len, pair)) for i, pair in enumerate(zip(inputs, outputs, strict=True))}
        scores = self._in_batches(score_batch, lengths, max(1, self.batch_size // 4))
        return [scores[i] for i in range(len(inputs))]

    def _encode(self, texts: list[str]) -> list[list[int]]:
        encoded = self.tokenizer(texts, verbose=False, return_attention_mask=False).input_ids if texts else []
        for number, ids in enumerate(encoded, 1):
            if len(ids) > (limit := segment_limit(self.model.config)):
                raise UserError(
                    f"Segment {number} has {len(ids):,} tokens; the most taken whole is {limit:,}."
                )
        return encoded

    def _segments(self, line: str) -> list[str]:
        """A line's sentences, with any that is longer than the model was trained on cut into parts."""
        limit = min(self.tokenizer.model_max_length, self.model.config.max_position_embeddings, MAX_SEGMENT)
        segments = []
        for sentence in split_line(line, self.model.config.source_language):
            parts = list(self._cut(sentence, limit))
            if len(parts) > 1:
                message = "%r is longer than the model's %d tokens, so it is translated in %d parts."
                logger.warning(message, sentence[:60], limit, len(parts))
            segments += parts
        return segments

    def _cut(self, text: str, limit: int) -> Iterator[str]:
        surely_fits = len(text) == 1 or len(text.encode()) + 2 <= limit  # a token is at least a byte
        tokens = 0 if surely_fits else len(self.tokenizer(text, verbose=False).input_ids)
        if tokens <= limit:
            yield text
        else:
            for part in textwrap.wrap(text, max(1, math.floor(0.9 * len(text) * limit / tokens))):
                yield from self._cut(part, limit)

    def _in_batches(
        self, work: Callable[[list[int]], Sequence[R]], lengths: dict[int, int], size: int
    ) -> dict[int, R]:
        """Apply `work` to batches of indices of like length, longest first."""
        order, batches = sorted(lengths, key=lambda i: -lengths[i]), []
        start = 0
        while start < len(order):
            count = max(1, min(size, size * 24 // lengths[order[start]]))
            batches.append(order[start : start + count])
            start += count
        with side_by_side(min(len(batches), WORKERS) if self.model.device.type == "cpu" else 1) as each:
            return dict(zip(order, (result for done in each(work, batches) for result in done), strict=True))


def segment_limit(config: VanillaTransformerConfig) -> int:
    """The most tokens in a text that is taken whole."""
    learned = config.position_encoding == "learned"
    return min(MAX_SEGMENT, config.max_position_embeddings) if learned else MAX_SEGMENT


def _listed(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str):
        raise TypeError("Pass a list of strings, not one string: translate([text]).")
    listed = list(texts)
    try:
        "".join(listed).encode()
    except UnicodeEncodeError:
        raise UserError("The text is not valid Unicode. Is the terminal's encoding UTF-8?") from None
    return listed
