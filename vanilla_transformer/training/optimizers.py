"""From a gradient to a step: the learning rate, the paper's Adam, Muon, and vectors shared by spelling."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from tokenizers import Tokenizer, decoders
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.lr_scheduler import LambdaLR

from ..errors import UserError
from .presets import choose_settings, fitted_rate, resolve
from .settings import ResolvedSettings

DECAY_SHARE = 0.7  # the linear schedule holds its peak, then falls to zero over this much of the run
MOMENTUM = 0.95  # Muon's


def learning_rate(settings: ResolvedSettings, step: int, progress: float) -> float:
    """`step` counts from 1, and `progress` is the share of the run done. "inverse-sqrt" is equation 3."""
    rising = step / settings.warmup
    if settings.schedule == "inverse-sqrt":
        return settings.learning_rate * min(rising, (settings.warmup / step) ** 0.5)
    return settings.learning_rate * min(rising, 1.0, (1 - progress) / DECAY_SHARE)


def make_optimizer(
    model: nn.Module, settings: ResolvedSettings, precision: str = "no", spelling: "Spelling | None" = None
) -> torch.optim.Optimizer:
    """Muon, if chosen, takes the layers' matrices. A group's "rate" is its multiple of the learning rate."""
    matrices, tables, vectors, biases = [], [], [], []
    for name, weight in model.named_parameters():
        if not weight.requires_grad:
            continue
        if settings.bias_decay and name.endswith(".bias"):
            biases.append(weight)
        elif weight.ndim < 2:
            vectors.append(weight)
        elif weight.ndim == 2 and ".layers." in name:
            matrices.append(weight)
        else:
            tables.append(weight)
    groups: list[dict[str, Any]] = [
        {"params": matrices, "rate": 1.0},
        {"params": tables, "rate": 1.0},
        {"params": vectors, "rate": settings.bias_rate, "weight_decay": 0.0},
    ]
    if biases:  # If only its weights decay, a ReLU with a negative bias fires ever less, and at last never.
        decay = settings.bias_decay * settings.weight_decay
        groups.append({"params": biases, "rate": settings.bias_rate, "weight_decay": decay})
    if spelling:
        groups.append({"params": [spelling.step], "rate": settings.spelling_rate})
    kind: Any = (
        partial(Muon, bfloat16=precision == "bf16") if settings.optimizer == "muon" else torch.optim.AdamW
    )
    return kind(
        [group | {"lr": group["rate"] * settings.learning_rate} for group in groups],
        betas=(settings.adam_beta1, settings.adam_beta2),
        eps=settings.adam_epsilon,
        weight_decay=settings.weight_decay,
        fused=True,
    )


def optimizer_and_schedule(
    model: Any, steps: int, preset: str = "small", **settings: Any
) -> tuple[torch.optim.Optimizer, LambdaLR]:
    """`train`'s optimiser and schedule for a run of `steps` updates, as a Trainer's `optimizers`.

    `settings` are those of `train`, such as `learning_rate`. `bias_decay` is off unless it is given. Put
    the model on its device first.
    """
    usual = {"d_model": model.config.d_model, "d_k": 1, "d_v": 1, "bias_decay": 0.0, "spelling_rate": 0.0}
    chosen = choose_settings(preset, usual | settings)
    if chosen.spelling_rate:
        raise UserError("`spelling_rate` works only in `train`.")
    if chosen.learning_rate and "learning_rate" not in settings:
        rate = fitted_rate(chosen.learning_rate, steps, model.config.d_model, model.config.d_ff)
        chosen = replace(chosen, learning_rate=rate)
    resolved = resolve(chosen, steps, updates_per_epoch=steps)  # the epochs decide only the model's dropout
    optimizer = make_optimizer(model, resolved)

    def share_of_peak(done: int) -> float:
        return learning_rate(resolved, done + 1, min(done / steps, 1)) / resolved.learning_rate

    return optimizer, LambdaLR(optimizer, share_of_peak)


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al. 2024) for the first group of parameters, and AdamW for the others.

    Muon steps along the momentum with all its singular values set near 1, scaled to the size of Adam's
    steps so that one learning rate serves both. `torch.optim.Muon` takes one matrix at a time and always
    computes in bfloat16, which most CPUs emulate very slowly.
    """

    def __init__(self, *args: Any, bfloat16: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.bfloat16 = bfloat16
        self._step_supports_amp_scaling = False  # so that fp16's scaler skips a step that overflowed

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group, alike = self.param_groups[0], defaultdict(list)
        for matrix in group["params"]:
            alike[matrix.shape].append(matrix)
        for shape, matrices in alike.items():
            # A changed model may skip a layer. As in AdamW, its matrices then stay as they are.
            used = [index for index, matrix in enumerate(matrices) if matrix.grad is not None]
            if not used:
                continue
            gradients = torch.stack([torch.zeros_like(m) if m.grad is None else m.grad for m in matrices])
            state = self.state[matrices[0]]  # holds the momentum of all matrices of its shape
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            state["momentum"].lerp_(gradients, 1 - MOMENTUM)
            directions = orthogonalise(gradients.lerp_(state["momentum"], MOMENTUM), self.bfloat16)
            moving, size = [matrices[i] for i in used], 0.2 * max(shape) ** 0.5 * group["lr"]
            torch._foreach_mul_(moving, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(moving, [directions[i] for i in used], alpha=-size)
        for matrix in group["params"]:
            matrix.grad = None  # AdamW passes over these
        super().step()


def orthogonalise(matrices: Tensor, bfloat16: bool = False) -> Tensor:
    """Push the singular values of each of [count, rows, columns] towards 1, by Newton-Schulz iteration."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    if bfloat16 or (x.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)):
        x = x.bfloat16()
    a, b, c = 3.4445, -4.7750, 2.0315  # x ← ax + b(xxᵀ)x + c(xxᵀ)²x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if tall else x).to(matrices.dtype).contiguous()


class Spelling:
    """Lets tokens that are spelt alike learn from each other, after fastText (Bojanowski et al. 2017).

    In a small corpus most forms of a word are rare, and each must be learnt alone. So training treats a
    token's embedding as its own vector plus one for each of its character n-grams. Only the sum is ever
    needed. The optimiser takes `step`, the n-grams' vectors, as one more weight. After each update, `step` is
    added to the tokens that have those n-grams and set back to zero, so the model gains no weights.
    """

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


def ngrams(token: str) -> set[tuple[str, str]]:
    """A token's character n-grams. Case is ignored. A token that starts a word starts with a space."""
    text = token.lower()
    word = text.strip()
    inside = {("inside", text[i : i + n]) for n in (3, 4) for i in range(len(text) - n + 1)}
    endings = {("end", word[-n:]) for n in (1, 2, 3) if len(word) >= n}
    return {("whole", word), ("start", text[:2]), *inside, *endings}


def token_texts(tokenizer: Tokenizer) -> dict[int, str]:
    """Each token's text, by id. Special tokens, tags and parts of a character have no spelling."""
    added = tokenizer.get_added_tokens_decoder()
    decode = (tokenizer.decoder or decoders.Fuse()).decode
    texts = {
        index: decode(["x", token])[1:]  # a text's first space would be dropped
        for token, index in tokenizer.get_vocab().items()
        if index not in added
    }
    return {index: text for index, text in texts.items() if "\ufffd" not in text}


class SparseRows:
    """A matrix, from each row's {column: value}. PyTorch's own sparse ones do not run on every device."""

    def __init__(self, rows: list[dict[int, float]], like: Tensor) -> None:
        self.starts = like.new_tensor([0, *accumulate(map(len, rows))][:-1], dtype=torch.long)
        self.columns = like.new_tensor([column for row in rows for column in row], dtype=torch.long)
        self.values = like.new_tensor([value for row in rows for value in row.values()])

    def times(self, matrix: Tensor) -> Tensor:
        return F.embedding_bag(self.columns, matrix, self.starts, mode="sum", per_sample_weights=self.values)
