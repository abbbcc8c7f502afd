"""Letting tokens that are spelt alike learn from each other, after fastText (Bojanowski et al. 2017).

In a small corpus most forms of a word are rare, and each must be learnt alone. So training treats a token's
embedding as its own vector plus one for each of its character n-grams. Only the sum is ever needed: each
update of an n-gram's vector is added at once to the tokens that have it, and the model stays as it is.
"""

from collections import Counter
from itertools import accumulate

import torch
from tokenizers import Tokenizer, decoders
from torch import Tensor
from torch.nn import functional as F


def ngrams(token: str) -> set[tuple[str, str]]:
    """Letter case is ignored. A token that starts a word starts with a space."""
    text = token.lower()
    word = text.strip()
    inside = {("inside", text[i : i + n]) for n in (3, 4) for i in range(len(text) - n + 1)}
    endings = {("end", word[-n:]) for n in (1, 2, 3) if len(word) >= n}
    return {("whole", word), ("start", text[:2]), *inside, *endings}


def token_texts(tokenizer: Tokenizer) -> dict[int, str]:
    """By id. Special tokens, tags and parts of a character have no spelling."""
    added = tokenizer.get_added_tokens_decoder()
    decode = (tokenizer.decoder or decoders.Fuse()).decode
    texts = {
        index: decode(["x", token])[1:]  # a text's first space would be dropped
        for token, index in tokenizer.get_vocab().items()
        if index not in added
    }
    return {index: text for index, text in texts.items() if "\ufffd" not in text}


class Spelling:
    """An optimiser takes `step`, the n-grams' vectors, as one more weight. Between updates it is zero."""

    def __init__(self, tokenizer: Tokenizer, embeddings: Tensor) -> None:
        texts = token_texts(tokenizer)
        found = [ngrams(texts[row]) if row in texts else set() for row in range(len(embeddings))]
        counts = Counter(ngram for each in found for ngram in each)
        shared = {ngram: i for i, ngram in enumerate(sorted(x for x in counts if counts[x] > 1))}

        by_token: list[dict[int, float]] = []
        by_ngram: list[dict[int, float]] = [{} for _ in shared]
        for row, each in enumerate(found):
            columns = sorted(shared[ngram] for ngram in each if ngram in shared)
            by_token.append({column: len(columns) ** -0.5 for column in columns})
            for column, weight in by_token[row].items():
                by_ngram[column][row] = weight
        self.by_token, self.by_ngram = (SparseRows(rows, embeddings) for rows in (by_token, by_ngram))
        self.embeddings = embeddings
        self.step = embeddings.new_zeros(len(shared), embeddings.shape[1], requires_grad=True)

    def take_gradient(self) -> None:
        if self.embeddings.grad is not None:
            self.step.grad = self.by_ngram.times(self.embeddings.grad)

    @torch.no_grad()
    def move_embeddings(self) -> None:
        self.embeddings += self.by_token.times(self.step)
        self.step.zero_()


class SparseRows:
    """A matrix, from each row's {column: value}. PyTorch's own sparse ones do not run on every device."""

    def __init__(self, rows: list[dict[int, float]], like: Tensor) -> None:
        self.starts = like.new_tensor([0, *accumulate(map(len, rows))][:-1], dtype=torch.long)
        self.columns = like.new_tensor([column for row in rows for column in row], dtype=torch.long)
        self.values = like.new_tensor([value for row in rows for value in row.values()])

    def times(self, matrix: Tensor) -> Tensor:
        return F.embedding_bag(self.columns, matrix, self.starts, mode="sum", per_sample_weights=self.values)
