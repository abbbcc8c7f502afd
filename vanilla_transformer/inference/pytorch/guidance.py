"""Near matches from a translation memory guide the search, after SK-MT (Dai et al. 2023).

The model reads each example, and its last layer's state before each target token is kept with that token.
At each step of the search, the kept states that are nearest to a beam's own vote for their tokens:

    p(token) = (p_model(token) + the votes for the token) / (1 + all the votes)

An example's `facts` are its tokens that say what the sentence does not, such as another name or number.
They get no vote, so the example lends only its wording.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...changes import changes
from ...modeling_vanilla_transformer import IGNORED
from ...runtime.devices import attention_kernels, to_device
from ..engine import Example, length_batches
from ..memory.match import MOST_SIMILAR
from .decoders import padded

NEIGHBOURS = 16
EXAMPLES_AT_ONCE = 64

# A vote's logarithm is BASE, plus each weight below times its evidence. They were fitted to the likelihood of
# validation sentences, for two models and five memories, and then adjusted by validation BLEU.
BASE = -1.5
SIMILARITY = 5.0  # the squared similarity of the example's source and the sentence
DISTANCE = -6.0  # the cosine distance between the two states
SAME_PREVIOUS = 0.9  # 1 if the token follows the same one in the beam as in the example
LOG_PROBABILITY = 0.14  # the model's log-probability of the token
CERTAINTY = -1.2  # the log-probability of the model's own choice
LOGIT_DROP = -0.36  # how much lower the token's logit is in the beam than it was in the example
# An example with the sentence's very words is followed all the way: its nearest state outvotes the rest.
SAME_WORDS = 10.0


class Datastore(NamedTuple):
    """The examples' target tokens. Each field is [sentences, tokens], and `keys` has d_model besides."""

    keys: Tensor  # the state before the token
    tokens: Tensor
    previous: Tensor  # the token before it
    logits: Tensor  # the token's own, in its example
    similarities: Tensor  # how similar the token's example is to the sentence
    may_vote: Tensor
    is_real: Tensor  # false for padding


class Guidance:
    """The search's `Guide` for one batch of sentences, each of which has at least one example."""

    @torch.inference_mode()
    def __init__(self, model: Any, examples: Sequence[Sequence[Example]]) -> None:
        self.projection = model.get_output_embeddings().weight
        store = _build_datastore(model, examples)
        # States share a large common part, which would hide their differences.
        self.centres = store.keys.sum(dim=1, keepdim=True) / store.is_real.sum(dim=1)[:, None, None]
        self.store = store._replace(keys=F.normalize(store.keys - self.centres, dim=-1))

    def adjust(self, log_probs: Tensor, states: Tensor, tokens: np.ndarray, sentences: np.ndarray) -> Tensor:
        # Put each sentence's beams side by side, so that one product compares them with all its keys.
        places, these = (
            np.arange(len(tokens)) - sentences.searchsorted(sentences),
            slice(sentences[0], sentences[-1] + 1),
        )
        owners, columns, previous = to_device(
            [sentences - these.start, places, tokens[:, -1:]], states.device
        )
        store, states = Datastore(*(field[these] for field in self.store)), states.float()
        queries = states.new_zeros(len(store.keys), places.max() + 1, states.shape[1])
        queries[owners, columns] = F.normalize(states - self.centres[these][owners, 0], dim=-1)
        closeness = (queries @ store.keys.mT).masked_fill_(~store.is_real[:, None], -2.0)[owners, columns]
        closeness, nearest = closeness.topk(min(NEIGHBOURS, closeness.shape[-1]))  # [rows, neighbours]

        def of_neighbours(field: Tensor) -> Tensor:
            return field[owners[:, None], nearest]

        offered = of_neighbours(store.tokens)
        own = log_probs.gather(-1, offered)
        logits = (F.embedding(offered, self.projection).float() @ states[..., None])[..., 0]
        follows, similarity = of_neighbours(store.previous) == previous, of_neighbours(store.similarities)
        votes = of_neighbours(store.may_vote) * torch.exp(
            BASE
            + SIMILARITY * similarity**2
            + DISTANCE * (1 - closeness)
            + SAME_PREVIOUS * follows
            + LOG_PROBABILITY * own
            + CERTAINTY * log_probs.amax(dim=-1, keepdim=True)
            + LOGIT_DROP * (of_neighbours(store.logits) - logits).clamp(min=0)
            + SAME_WORDS * ((similarity >= MOST_SIMILAR) & follows & (closeness == closeness[..., :1]))
        )
        for_token = ((offered[..., None] == offered[..., None, :]) * votes[..., None, :]).sum(dim=-1)
        log_probs.scatter_(-1, offered, torch.logaddexp(own, for_token.log()))
        return log_probs.sub_(votes.sum(dim=-1, keepdim=True).log1p())


def _build_datastore(model: Any, examples: Sequence[Sequence[Example]]) -> Datastore:
    """Examples of like length are read together, and their tokens then put in their sentences' rows."""
    flat: list[Example] = []
    rows, starts, widths = [], [], [0] * len(examples)
    for row, own in enumerate(examples):
        for example in own:
            flat.append(example)
            rows.append(row)
            starts.append(widths[row])
            widths[row] += len(example.target)
    width, is_stock = max(widths), not changes(model)
    fields: list[Tensor] = []
    for batch in length_batches([max(len(x.source), len(x.target)) for x in flat], EXAMPLES_AT_ONCE):
        read = _read(model, is_stock, [flat[i] for i in batch])
        fields = fields or [field.new_zeros(len(examples) * width, *field.shape[2:]) for field in read]
        firsts = torch.tensor([rows[i] * width + starts[i] for i in batch], device=model.device)
        places = (firsts[:, None] + torch.arange(read.tokens.shape[1], device=model.device))[read.is_real]
        for field, values in zip(fields, read, strict=True):
            field[places] = values[read.is_real]
    return Datastore(*(field.unflatten(0, (len(examples), width)) for field in fields))


def _read(model: Any, is_stock: bool, examples: list[Example]) -> Datastore:
    """A row for each example."""
    device = model.device
    source, mask = padded([example.source for example in examples], model.config.pad_token_id or 0, device)
    labels, is_real = padded([example.target for example in examples], IGNORED, device)
    previous, tokens = model.prepare_decoder_input_ids_from_labels(labels), labels.clamp(min=0)
    inputs = {"input_ids": source, "attention_mask": mask.long(), "decoder_input_ids": previous}
    with attention_kernels(device):
        if is_stock:  # without the output layer, which would take longer than all the rest
            output = model.model(**inputs, use_cache=False)
        else:
            output = model(**inputs, use_cache=False, output_hidden_states=True)
    states = (output.last_hidden_state if is_stock else output.decoder_hidden_states[-1]).float()

    is_fact = np.zeros(labels.shape, bool)
    for row, example in enumerate(examples):
        is_fact[row, list(example.facts)] = True
    similarity = torch.tensor([[example.similarity] for example in examples], device=device)
    may_vote = torch.from_numpy(~is_fact).to(device)
    logits = (F.embedding(tokens, model.get_output_embeddings().weight) * states).sum(dim=-1)
    return Datastore(states, tokens, previous, logits, similarity.expand_as(tokens), may_vote, is_real)
