"""What a run starts from: its tokenizer, its config and any trained weights. See also `fine_tuning.py`."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ..data.augmentation import PLACEHOLDERS, with_title_case
from ..data.cache import cached, scan
from ..data.directions import Direction, choose_directions, config_fields, tag, tagged_targets
from ..data.mixture import Mixture
from ..data.tokens import default_vocab_size, learn_vocabulary
from ..errors import UserError
from ..inference.loading import class_and_config, from_checkpoint, load_model, unique_state
from ..inference.model_files import ModelFiles
from ..inference.pytorch.generation import generation_config, inheritance
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.checkpoints import Checkpoint
from ..runtime.devices import memory_bytes
from ..runtime.processes import ProcessGroup
from ..saving import note_code
from ..tokenization_vanilla_transformer import KINDS, VanillaTransformerTokenizer
from .initialisation import initialise
from .loop.state import set_weights
from .request import Request
from .settings import ResolvedSettings, Settings

Replay = Sequence[tuple[str, str, list[tuple[str, str]]]]  # for a direction: its languages, and its pairs
Trained = tuple[Model, VanillaTransformerTokenizer]


@dataclass(frozen=True)
class Start:
    """All that is known of a run's model before its settings are resolved."""

    settings: Settings  # some may still be open
    tokenizer: VanillaTransformerTokenizer
    model_class: Any
    config: dict[str, Any]
    weights: dict[str, Tensor]  # any that are not here are drawn from the seed
    search: dict[str, Any] | None = None  # what it inherits of a parent's generation config
    replay: Replay = ()
    is_parent: bool = False  # whether the parent has every direction that is trained, and is of this class

    def build(self, settings: ResolvedSettings, attention: str | None) -> Model:
        """A new model on the CPU. The same settings always give the same weights."""
        config = self.model_class.config_class.from_dict(
            copy.deepcopy(self.config)
            | {"dropout": settings.dropout, "label_smoothing": settings.label_smoothing, "use_cache": True},
            attn_implementation=attention,
        )
        torch.manual_seed(settings.seed)
        model = self.model_class(config)
        _check_can_be_saved(model)
        is_resuming = isinstance(self.settings, ResolvedSettings)
        if not (self.weights or is_resuming):
            initialise(model, settings)
        places = {name: tensor.shape for name, tensor in model.state_dict().items()}
        for name, tensor in self.weights.items():
            if places.get(name) != tensor.shape:
                raise UserError(f"{self.model_class.__name__} has no place for the trained model's {name}.")
        set_weights(model, self.weights)
        search = (settings.beams, settings.length_penalty, settings.max_length)
        model.generation_config = generation_config(config, self.tokenizer, *search, self.search)
        return model


def from_scratch(
    settings: Settings, mixture: Mixture, model_class: type[Model] | None, group: ProcessGroup
) -> Start:
    if settings.anchor:
        raise UserError("`anchor` goes with `from_model`.")
    if settings.tokenizer not in KINDS:
        raise UserError(f"A new model's `tokenizer` must be one of {', '.join(KINDS)}.")
    languages = config_fields(mixture.directions)
    tokenizer = group.on_main(lambda: _new_tokenizer(settings, mixture, needed_tags(languages)))
    config = settings.shape() | languages | {"vocab_size": len(tokenizer)}
    return Start(settings, tokenizer, model_class or Model, config, {})


def tag_language(config: dict[str, Any], direction: Direction) -> str | None:
    """The language whose tag starts the sources of a direction, as the model spells it, if any does."""
    model = SimpleNamespace(**config)
    target = choose_directions(model, *direction)[0].target
    return target if target in tagged_targets(model) else None


def needed_tags(config: dict[str, Any]) -> list[str]:
    return [tag(language) for language in tagged_targets(SimpleNamespace(**config))]


def _new_tokenizer(settings: Settings, mixture: Mixture, tags: list[str]) -> VanillaTransformerTokenizer:
    parts = [mixture.train[direction] for direction in mixture.forward]
    key = ("joined", [pairs._fingerprint for pairs in parts])
    texts = parts[0] if len(parts) == 1 else cached(key, lambda _: chain(*map(scan, parts)), mixture.name)[0]
    size = settings.vocab_size or default_vocab_size(len(texts), spelling=settings.spelling_rate > 0)
    if settings.augment:
        texts = with_title_case(texts, both_sides=len(mixture.forward) < len(mixture.directions))
    tokenizer = learn_vocabulary(texts, settings.tokenizer, size, PLACEHOLDERS if settings.augment else ())
    if tags:
        tokenizer.add_tokens(tags)
    return tokenizer


def from_own_checkpoint(checkpoint: Checkpoint, request: Request) -> Start:
    """Resume a run. Its weights are restored later, with the optimiser's state."""
    model, tokenizer = from_checkpoint(checkpoint, request.output, request.model_class)
    settings, facts = ResolvedSettings(**checkpoint.facts["settings"]), checkpoint.facts
    search = inheritance(model, settings.max_length)
    return Start(settings, tokenizer, type(model), config_of(model), {}, search, facts.get("replay", ()))


def share_model(
    name: str, preferred: type[Model] | None, group: ProcessGroup, revision: str | None = None
) -> Trained:
    """Load a saved model in the main process and send it to the others, which may not see its folder."""
    loaded: list[Model] = []

    def load() -> tuple[dict[str, Any], Any, VanillaTransformerTokenizer]:
        model, tokenizer = load_model(name, preferred_class=preferred, revision=revision)
        loaded.append(model)
        note_code(model)
        return model.config.to_dict(), model.generation_config, tokenizer

    config, search, tokenizer = group.on_main(load)
    weights = group.share_tensors(unique_state(loaded[0]) if loaded else {})
    if loaded:
        return loaded[0], tokenizer
    model_class, config = class_and_config(ModelFiles(name, {}), config, None, preferred)
    model = model_class(config).eval()
    model.generation_config = search
    set_weights(model, weights)
    return model, tokenizer


def check_model_fits(settings: Settings, device: torch.device) -> None:
    """Refuse a shape whose layers alone could not be trained in the device's memory."""
    head = settings.d_model // settings.num_heads
    attention = 2 * settings.d_model * settings.num_heads * ((settings.d_k or head) + (settings.d_v or head))
    feed_forward = 2 * settings.d_model * settings.d_ff
    parameters = settings.encoder_layers * (attention + feed_forward)
    parameters += settings.decoder_layers * (2 * attention + feed_forward)
    needed = 12 * parameters  # four bytes each for the weight, its gradient and at least one moment
    if needed > memory_bytes(device):
        raise UserError(
            f"Training {parameters:,} parameters needs over {needed / 1e9:,.0f} GB, but there are "
            f"{memory_bytes(device) / 1e9:,.0f}. Lower `d_model`, `d_ff`, `encoder_layers` or "
            "`decoder_layers`."
        )


def _check_can_be_saved(model: Any) -> None:
    """Refuse shared weights that the class does not declare: Transformers could not save them."""
    declared, first_names = model.all_tied_weights_keys, dict[int, str]()
    shared = {
        name: first
        for name, weight in model.named_parameters(remove_duplicate=False)
        if (first := first_names.setdefault(id(weight), name)) != name and not {name, first} & declared.keys()
    }
    if shared:
        raise UserError(
            f"{type(model).__name__} shares weights, which cannot be saved unless the class names them. Give "
            f"it _tied_weights_keys = {(model._tied_weights_keys or {}) | shared}, and end __init__ with "
            "self.post_init()."
        )


def config_of(model: Model) -> dict[str, Any]:
    """A model's config as a dict, without the fields that name the class that saved it."""
    return {k: v for k, v in model.config.to_dict().items() if k not in ("auto_map", "model_type")}
