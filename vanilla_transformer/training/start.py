"""Where a run starts from: fresh weights, a trained model, or a checkpoint."""

import logging
import statistics
import time
from dataclasses import replace
from pathlib import Path

import torch
from datasets import Dataset
from tokenizers import Tokenizer

from ..configuration_vanilla_transformer import VanillaTransformerConfig
from ..data.batches import Updates
from ..data.tokens import learn_vocabulary
from ..errors import UserError
from ..inference.loading import load_model
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.processes import Team
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .checkpoints import Checkpoint, load_checkpoint
from .folder import RunFolder
from .learner import Learner
from .recipes import SHAPE, Recipe
from .shortlists import Shortlists

logger = logging.getLogger(__name__)

Start = tuple[Model, VanillaTransformerTokenizer, Recipe]
FINE_TUNING_RATE = 0.4  # of the preset's
OVERHEAD = 1.2  # an update with its optimiser, validation and saving, against a rehearsal


def from_scratch(recipe: Recipe, pairs: Dataset, team: Team) -> Start:
    tokenizer = team.on_main(lambda: learn_vocabulary(pairs, recipe.tokenizer, recipe.vocab_size))
    torch.manual_seed(recipe.seed)
    model = Model(recipe.config(vocab_size=len(tokenizer)))
    model.lm_head.weight.data *= recipe.embedding_factor  # the one matrix that both stacks share
    return model, tokenizer, recipe


def from_model(recipe: Recipe, name: str, requested: dict[str, object]) -> Start:
    """Fine-tuning keeps the model's shape and vocabulary."""
    if checkpoint := load_checkpoint(RunFolder(Path(name)).checkpoints):  # a run that has not finished
        model, tokenizer, _ = from_checkpoint(checkpoint)
        for key, weight in model.named_parameters():
            weight.data.copy_(checkpoint.tensors[f"weight/{key}"])
    else:
        model, tokenizer = load_model(name)
    fixed = {key: getattr(model.config, key) for key in (*SHAPE, "vocab_size")}
    fixed["tokenizer"] = tokenizer.kind
    for key, value in fixed.items():
        if requested.get(key) not in (None, value):
            raise UserError(f"{key} cannot be changed with --from: that of {name} is {value}.")
    if requested.get("embedding_factor", 1) != 1:  # no error, so that a first run's settings can be reused
        logger.warning("embedding_factor does nothing with --from.")
    max_length = min(recipe.max_length, model.config.max_position_embeddings)
    recipe = replace(recipe, **fixed, max_length=max_length, embedding_factor=1.0)
    if recipe.learning_rate and "learning_rate" not in requested:
        recipe = replace(recipe, learning_rate=recipe.learning_rate * FINE_TUNING_RATE)
    return model, tokenizer, recipe


def from_checkpoint(checkpoint: Checkpoint) -> Start:
    """The model's weights are still to be restored, with the rest of the learner's state."""
    facts = checkpoint.facts
    recipe = Recipe(**facts["settings"])
    backend = Tokenizer.from_str(facts["tokenizer"])
    tokenizer = VanillaTransformerTokenizer(recipe.tokenizer, tokenizer_object=backend)
    return Model(VanillaTransformerConfig.from_dict(facts["config"])), tokenizer, recipe


def fit_to_budget(learner: Learner, updates: Updates) -> Recipe:
    """The learner's recipe with nothing left open. For `minutes`, that takes timing a few updates."""
    recipe, minutes = learner.recipe, learner.recipe.minutes
    if not minutes:
        return recipe.fitted(recipe.planned_steps(len(updates.pairs.usable), len(updates)), len(updates))
    steps = _updates_within(minutes, learner, updates, recipe)  # what is left open is off in a rehearsal
    if recipe.consistency is None:  # it doubles the cost of an update
        if (twice := recipe.fitted(-(-steps // 2), len(updates))).consistency:
            return twice
        recipe = replace(recipe, consistency=0.0)
    if recipe.shortlist is None:
        recipe = replace(recipe, shortlist=recipe.fitted(steps, len(updates)).shortlist)
        if recipe.shortlist:
            steps = _updates_within(minutes, learner, updates, recipe)
    return recipe.fitted(steps, len(updates))


def _updates_within(minutes: float, learner: Learner, updates: Updates, recipe: Recipe) -> int:
    """An estimate, from rehearsing a few with `recipe`'s shortlists."""
    team, shortlists = learner.team, Shortlists(updates.pairs, learner.model, recipe)
    seconds: list[float] = []
    while len(seconds) < 9 and sum(seconds) < 0.6 * minutes:  # a hundredth of the budget
        pairs = updates.at(len(seconds))
        started = time.monotonic()
        learner.rehearse(pairs, shortlists.draw(pairs, len(seconds), 0))
        seconds += team.total((time.monotonic() - started) / team.size)
    return max(1, int(60 * minutes / OVERHEAD / statistics.median(seconds)))
