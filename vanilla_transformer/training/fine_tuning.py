"""Starting from a trained model, the parent, without losing what it knows.

The parent fixes the model's shape and changes the default settings. Two methods guard against forgetting:
replay adds pairs for the parent's other directions, and the anchor holds the model's predictions near the
parent's. At the end, the model's scores are compared with the parent's.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, islice
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor, distributed
from torch.nn import functional as F

from ..data.cache import scan
from ..data.directions import (
    Direction,
    choose_direction,
    config_fields,
    directions_of,
    model_input,
)
from ..data.mixture import Mixture
from ..errors import UserError
from ..inference.engine import default_search
from ..inference.evaluation.comparison import MAX_COMPARED, compare
from ..inference.metrics import make_bleu
from ..inference.pytorch.decoders import forward_pairs
from ..inference.pytorch.generation import inheritance
from ..inference.translator import BareTranslator
from ..lineage import code
from ..modeling_vanilla_transformer import IGNORED
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.checkpoints import unique_state
from ..runtime.console import few_warnings
from ..runtime.processes import ProcessGroup
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .initialisation import is_structured
from .machine_translation import machine_translate
from .monitor import greedy_search
from .record import RunFolder, RunRecord
from .run import ActiveRun, Replay, Weights, config_of, needed_tags, set_weights
from .selection import FEW_SENTENCES, NAMES, Choice, Scorer, Scores, by_direction, deciding_metric
from .settings import LENGTHS, LONGEST, SHAPE, Settings
from .vocabulary import extend_tokenizer, new_languages, with_new_embeddings

logger = logging.getLogger(__name__)
# Fine-tuning takes this share of the preset's learning rate, and in proportion less above this `d_model`.
RATE_SHARE, NARROW = 0.4, 128
# For a new subject: `anchor`, and the share of the fine-tuning rate, at each of three sizes of corpus.
PAIRS = (20, 2_000, 20_000)  # between two sizes, the values are interpolated
ANCHOR = (10, 10, 2)
RATE = (0.106, 0.334, 1)  # in a run of few updates, the anchor has no time to undo a large step
EPOCHS, MOST_EPOCHS, SMALL_BATCH = 5, 20, 1024
REPLAY, MOST_REPLAYED = 0.1, 20_000  # pairs for each real pair, and pairs in all
INITIAL_SCALES = ("embedding_factor", "logit_factor")
FOR_NEW_MODELS = ("vocab_size", *INITIAL_SCALES)  # settings that a run must not pass on to its fine-tuning
SIGNIFICANT = 0.05  # a p-value


def start_from_parent(run: ActiveRun, parent: BareTranslator) -> None:
    """Fine-tuning keeps the model's shape. Its vocabulary grows only for a new language or a new tag."""
    request, mixture, old = run.request, run.mixture, parent.tokenizer
    directions = config_fields(mixture.directions, parent.model.config)
    languages, tags = new_languages(parent.model, mixture), needed_tags(directions)
    requested, size = dict(request.requested), request.requested.get("vocab_size")
    run.tokenizer = run.group.on_main(lambda: extend_tokenizer(old, mixture, tags, languages, size))
    model = with_new_embeddings(parent.model, old, run.tokenizer, run.asked.seed)
    if size and size >= len(old) and (languages or len(run.tokenizer) > len(old)):
        # `vocab_size` only limited the vocabulary's growth, so it is not compared with the parent's.
        del requested["vocab_size"]

    run.model_class = request.model_class or type(model)
    has_every_direction = _shared_directions(model, mixture) == mixture.directions
    run.may_keep_parent = run.model_class is type(model) and has_every_direction
    defaults = _defaults(parent, run.asked)
    if run.may_keep_parent and _is_new_subject(run, model):
        defaults |= _defaults_for_adapting(run.asked, defaults["learning_rate"], mixture, requested)
    changes = {name: value for name, value in defaults.items() if name not in requested}
    changes |= _fixed_settings(model, old.kind, requested, request.from_model)
    longest = model.config.max_position_embeddings
    changes["max_length"] = min(changes.get("max_length", run.asked.max_length), longest)
    run.asked = replace(run.asked, **changes)
    if run.asked.anchor and not run.may_keep_parent:
        raise UserError("`anchor` needs a parent of the same class that has every direction that is trained.")

    # A new token may take a spare row of the embeddings, which the parent never wrote.
    new_ids = range(len(old), len(run.tokenizer))
    search = run.inherited_search = inheritance(model, min(old.model_max_length, longest))
    search["suppress_tokens"] = [token for token in search["suppress_tokens"] if token not in new_ids]
    run.config, run.first_weights = config_of(model) | directions, unique_state(model)
    run.replay = _replay_pairs(run, parent)


def _fixed_settings(
    model: Model, tokenizer: str, requested: dict[str, Any], name: str | None
) -> dict[str, Any]:
    """The settings that a trained model decides."""
    fixed: dict[str, Any] = {key: getattr(model.config, key) for key in (*SHAPE, "vocab_size")}
    fixed["tokenizer"] = tokenizer
    for key, value in fixed.items():
        if requested.get(key) not in (None, value):
            raise UserError(f"`{key}` cannot be changed with `from_model`: {name} has {value}.")
    for key in INITIAL_SCALES:
        if requested.get(key, 1) != 1:  # no error, so that a run's settings can be reused
            logger.warning("The %s does nothing to a trained model.", key.replace("_", " "))
        fixed[key] = 1.0
    # `structured` keeps the dimensions reserved for positions at zero. With `random`, they are trained too.
    fixed["initializer"] = requested.get("initializer", "structured") if is_structured(model) else "random"
    return fixed


def _defaults(parent: BareTranslator, settings: Settings) -> dict[str, Any]:
    """Where fine-tuning differs from the preset."""
    model, tokenizer = parent.model, parent.tokenizer
    beams, length_penalty = default_search(model)
    # A preset's decay of biases and its spelling were only measured from scratch, so are not used here.
    defaults: dict[str, Any] = {"bias_decay": 0.0, "spelling_rate": 0.0, "replay": REPLAY}
    defaults["augment"] = settings.augment if model.config.placeholders else 0.0  # as the parent was trained
    share = RATE_SHARE * min(1, NARROW / model.config.d_model)
    defaults |= {"beams": beams, "length_penalty": length_penalty}
    defaults["learning_rate"] = settings.learning_rate and settings.learning_rate * share
    if tokenizer.model_max_length <= LONGEST:  # a tokenizer that has no limit gives a huge number
        defaults["max_length"] = tokenizer.model_max_length
    return defaults


def _is_new_subject(run: ActiveRun, model: Model) -> bool:
    """Whether the corpus is new to the model. It is not if the model's own run trained on it."""

    def same_corpus(folder: str) -> bool:
        with suppress(UserError):
            record = RunFolder(Path(folder)).earlier_record()
            return record is not None and record.data.fingerprint == run.mixture.fingerprint
        return False

    if not (name := run.request.from_model) or not directions_of(model.config)[0].target:
        return False
    return not run.group.on_main(lambda: same_corpus(name))


def _defaults_for_adapting(
    settings: Settings, rate: float | None, mixture: Mixture, requested: dict[str, Any]
) -> dict[str, Any]:
    """The settings for a new subject: a short run, which is anchored to the parent."""
    pairs = max(map(len, mixture.train.values()))

    def by_size(values: Sequence[float]) -> float:
        return float(np.exp(np.interp(np.log(pairs), np.log(PAIRS), np.log(values))))

    defaults: dict[str, Any] = {"anchor": round(by_size(ANCHOR), 2), "weight_decay": 0.0}
    defaults["learning_rate"] = rate and float(f"{rate * by_size(RATE):.2g}")
    small = min(settings.batch_tokens, SMALL_BATCH)
    defaults["batch_tokens"] = round(by_size((small, small, settings.batch_tokens)))
    if not requested.keys() & set(LENGTHS):
        epochs = np.clip(EPOCHS * (PAIRS[1] / pairs) ** 0.5, EPOCHS, MOST_EPOCHS)
        defaults |= {"steps": None, "epochs": round(float(epochs), 1)}
    return defaults


def _shared_directions(model: Model, mixture: Mixture) -> list[Direction]:
    """The mixture's directions that the model has. A model that names no languages has the first."""
    if not directions_of(model.config)[0].target:
        return mixture.directions[:1]
    shared = []
    for direction in mixture.directions:
        with suppress(UserError):
            choose_direction(model.config, *direction)
            shared.append(direction)
    return shared


def _replay_pairs(run: ActiveRun, parent: BareTranslator) -> Replay:
    """Pairs for the parent's directions that the corpus lacks, which the model would otherwise forget.

    They are the corpus's pairs reversed, or else the parent's translations of one side of the corpus.
    """
    mixture, settings, group = run.mixture, run.asked, run.group
    directions = [Direction(*pair) for pair in run.config["directions"] or []]  # the trained ones come first
    trained = dict(zip(directions, mixture.train.values(), strict=False))
    others = directions[len(mixture.train) :]
    if not others:
        return []
    sides = {language: (pairs, side) for d, pairs in trained.items() for side, language in enumerate(d)}
    sides[""] = sides[directions[0].source]  # for a direction that takes any source
    possible = [d for d in others if d.source in sides or (d.target in sides and d.reverse in others)]
    total = min(MOST_REPLAYED, math.ceil(settings.replay * sum(map(len, trained.values()))))
    possible = possible[:total]
    forgotten = [direction for direction in others if direction not in possible]
    if forgotten and settings.replay and group.is_main:
        listed = ", ".join(map(str, forgotten[:3])) + (" and others" if forgotten[3:] else "")
        logger.warning("The run has no pairs for %s, which the model will get worse at.", listed)

    def sample(pairs: Dataset) -> list[tuple[str, str]]:
        return list(islice(scan(pairs), 0, None, math.ceil(len(pairs) * len(possible) / total)))

    @cache
    def pairs_of(direction: Direction) -> list[tuple[str, str]]:
        if direction.reverse in trained:
            return [(target, source) for source, target in sample(trained[direction.reverse])]
        if direction.source not in sides:
            return [(target, source) for source, target in pairs_of(direction.reverse)]
        pairs, side = sides[direction.source]
        texts = [pair[side] for pair in sample(pairs)]
        return list(zip(texts, machine_translate(translator, texts, direction, group), strict=True))

    with _on_device(parent, group) as translator:
        return [(*direction, pairs_of(direction)) for direction in possible]


@contextmanager
def _on_device(parent: BareTranslator, group: ProcessGroup) -> Iterator[BareTranslator]:
    before = parent.model.device
    yield BareTranslator(parent.model.to(group.device), parent.tokenizer)
    parent.model.to(before)


class Anchor:
    """Adds to each update the gradient of `anchor` × the KL divergence from the parent, for a target token.

    The text that the parent learnt from is not at hand. So the two models are compared along the parent's
    translations of random words, which reach all of its vocabulary. That leaves the new model free to learn
    the corpus's own sentences.
    """

    BATCH, MOST_BATCHES = 48, 64  # sentences in an update, and batches that are made before they recur
    PART = 24  # sentences in one pass
    FEWEST_WORDS, MOST_WORDS = 5, 18

    def __init__(self, run: ActiveRun, spare: Model, scaler: torch.amp.GradScaler) -> None:
        """`spare` is a second model like the run's, which gets the parent's weights."""
        set_weights(spare, run.state.parent_weights)
        self.run, self.parent, self.scaler = run, spare.to(run.group.device).eval(), scaler
        self.words = _words(run.tokenizer)
        # Zipf's law: a vocabulary lists its commoner words first.
        self.chances = list(accumulate(1 / (rank + 20) for rank in range(len(self.words))))
        self.batches: dict[int, list[tuple[list[int], list[int]]]] = {}

    def add_gradient(self, step: int) -> None:
        model, pairs = self.run.model, self._batch(step % self.MOST_BATCHES)
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        factor = self.run.settings.anchor / sum(len(target) for _, target in pairs)
        model.eval()  # with dropout, even the parent's own weights would diverge from the parent
        for start in range(0, len(pairs), self.PART):
            part = pairs[start : start + self.PART]
            with torch.no_grad():
                wanted = _logits(self.parent, part).softmax(-1)
            # The cross-entropy differs from the divergence by a constant.
            loss = factor * F.cross_entropy(_logits(model, part), wanted, reduction="sum")
            gradients = torch.autograd.grad(self.scaler.scale(loss), weights, allow_unused=True)
            for weight, gradient in zip(weights, gradients, strict=True):
                if gradient is not None and weight.grad is not None:
                    if self.run.group.size > 1:  # all compute the same, but GPUs can round differently
                        distributed.broadcast(gradient := gradient.contiguous(), 0)
                    weight.grad += gradient
        model.train()

    def _batch(self, number: int) -> list[tuple[list[int], list[int]]]:
        """Random sentences in the parent's directions and its translations of them, in order of length."""
        if number not in self.batches:
            random, config = Random(f"{self.run.settings.seed} {number}"), self.parent.config
            sources, tokenizer = [], self.run.tokenizer
            for direction in random.choices(directions_of(config), k=self.BATCH):
                count = random.randint(self.FEWEST_WORDS, self.MOST_WORDS)
                text = " ".join(random.choices(self.words, cum_weights=self.chances, k=count))
                source = model_input(config, f"{text[0].upper()}{text[1:]}.", direction)
                sources.append(tokenizer.encode(source, verbose=False)[: config.max_position_embeddings])
            pairs = zip(sources, greedy_search(self.parent, tokenizer, sources), strict=True)
            self.batches[number] = sorted(pairs, key=lambda pair: len(pair[1]))
        return self.batches[number]


def _logits(model: Model, pairs: list[tuple[list[int], list[int]]]) -> Tensor:
    """The logits of the target tokens: [tokens, vocabulary]."""
    output, labels = forward_pairs(model, *zip(*pairs, strict=True))
    return output.logits[labels != IGNORED]


def _words(tokenizer: VanillaTransformerTokenizer) -> list[str]:
    """The tokens that start a word, in the order of their ids. If there are none, any token will do."""
    vocabulary = sorted(tokenizer.get_vocab().items(), key=lambda item: item[1])
    texts = {token: tokenizer.backend_tokenizer.decode([index]).strip() for token, index in vocabulary}
    words = [text for token, text in texts.items() if token[0] in " Ġ▁" and text.isalpha()]
    return words or list(filter(None, texts.values()))


def score_parent(run: ActiveRun, parent: BareTranslator) -> dict[str, Scores]:
    """The parent's scores on each split, with the run's search settings, in the directions that both have."""
    if not (directions := _shared_directions(parent.model, run.mixture)):
        return {}
    found, search = {}, {"beams": run.settings.beams, "length_penalty": run.settings.length_penalty}
    with _on_device(parent, run.group) as translator, few_warnings():
        for split in run.data.scored:
            scorer = Scorer(run, split, translator)
            scorer.pairs = {direction: scorer.pairs[direction] for direction in directions}
            found[split] = scorer.judge({}, 0, **search).scores
    logger.info(f"The parent's validation BLEU is {found['validation']['bleu']:.2f}.")
    return found


def compare_with_parent(run: ActiveRun, judged: dict[str, Choice]) -> None:
    """Add the gains over the parent to the record, and the chance that each is luck. Warn of any loss."""
    record = run.record
    if not record.kept_parent:
        for split, choice in judged.items():
            if run.state.parent_weights:
                _add_p_values(Scorer(run, split), choice, run.state.parent_weights)
            before = by_direction(record.parent_scores.get(split, {}))
            after = by_direction(choice.scores)
            shared = [name for name in after if name in before]
            record.gains += [_gain(split, name, before[name], after[name]) for name in shared]
    run.group.on_main(lambda: _warn_of_losses(record))


def _add_p_values(scorer: Scorer, choice: Choice, parent: Weights) -> None:
    """Give each direction's scores the `p_value` of their difference from the parent's BLEU."""
    theirs = scorer.translate(parent)
    set_weights(scorer.translator.model, choice.weights)

    def p_value(direction: Direction) -> float:
        ours, references = choice.translations[direction], scorer.references(direction)
        bleu = make_bleu(direction.target, None, references)
        return compare([ours], [theirs[direction]], [references], bleu)["p_value"]

    for direction, scores in zip(theirs, by_direction(choice.scores).values(), strict=True):
        if scores["sentences"] <= MAX_COMPARED:
            scores["p_value"] = scorer.group.on_main(partial(p_value, direction))


def _gain(split: str, direction: str, before: Scores, after: Scores) -> str:
    count, p, gain = after["sentences"], after.get("p_value"), after["bleu"] - before["bleu"]
    sentences = f"{'only ' * (count < FEW_SENTENCES)}{count:,} {split} sentences"
    sentences += f" of {code(direction)}" if direction else ""
    remark = f"On {sentences}, the bare model's BLEU is {gain:+.2f} from its parent's."
    if p is not None:
        remark += f" That is {'not ' * (p >= SIGNIFICANT)}significant (p = {p:.3f}, paired bootstrap)."
    if count < FEW_SENTENCES:
        remark += " So few say little of other text, or of what `translate` makes of it."
    return remark


def _warn_of_losses(record: RunRecord) -> None:
    if record.kept_parent:
        logger.warning(
            "No weights beat the parent's on the validation set, so the parent's weights are saved."
        )
        return
    parent, own = record.parent_scores["validation"], record.scores["validation"]
    for name, old in by_direction(parent).items():
        metric = deciding_metric(old, new := by_direction(own)[name])
        if new[metric] < old[metric]:
            logger.warning(
                f"The model is worse than its parent{f' in {name}' if name else ''}: its validation "
                f"{NAMES[metric]} is {new[metric]:.2f}, against {old[metric]:.2f}."
            )
    if own[metric := deciding_metric(parent, own)] == parent[metric]:
        logger.info(
            f"{NAMES[metric]} equals the parent's, but the references are likelier, "
            "so the new weights are saved."
        )
    if record.kept_change != 1:
        logger.info(
            f"The saved weights lie {record.kept_change:.0%} of the way from the parent's to the run's."
        )
    if not record.settings["anchor"]:
        logger.warning("With no `anchor`, the model may score far below its parent on other subjects.")
