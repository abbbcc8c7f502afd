"""The one object that carries a run from its request to its card, with its token ids and its progress."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from types import SimpleNamespace
from typing import Any

from datasets import Dataset
from torch import Tensor, nn

from ..changes import changed_code
from ..configuration_vanilla_transformer import VanillaTransformerConfig
from ..data.augmentation import Augmentation
from ..data.batches import BatchSampler
from ..data.cache import cached_by_text, scan
from ..data.directions import (
    TAG,
    Direction,
    choose_directions,
    directions_of,
    tag,
    tagged_targets,
    without_own_tag,
)
from ..data.mixture import Mixture, with_tag
from ..data.tokens import TokenPairs, tokenise
from ..errors import UserError
from ..inference.engine import segment_limit
from ..inference.translator import BareTranslator
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.checkpoints import unique_state
from ..runtime.processes import ProcessGroup
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .presets import choose_settings
from .record import DataRecord, RunFolder, RunRecord, versions
from .request import Request
from .settings import ResolvedSettings

Weights = dict[str, Tensor]
Replay = Sequence[tuple[str, str, list[tuple[str, str]]]]  # for each direction: its languages, and its pairs


class ActiveRun:
    """A run in progress. Each step fills in its own attributes, in this order. Every process has one."""

    # The request
    earlier: RunRecord | None = None  # the record that the folder already holds
    previous_record: RunRecord | None = None  # of the finished run to go on from, unless this one has begun
    parent: BareTranslator | None = None  # the trained model to start from
    # The corpus
    mixture: Mixture
    # The tokens
    tokenizer: VanillaTransformerTokenizer
    config: dict[str, Any]  # the model's, except for its dropout and label smoothing
    data: "TrainingData"
    # The plan
    settings: ResolvedSettings
    # The model and its updates
    model: Model
    record: RunRecord

    def __init__(self, request: Request, group: ProcessGroup) -> None:
        self.request, self.group, self.folder = request, group, RunFolder(request.output)
        self.choose_settings()
        self.previous: dict[str, Any] = {}  # that run's name and length: the record's `continued`
        self.teacher: dict[str, Any] = {}  # as in the record
        self.model_class: Any = request.model_class or Model
        self.state = TrainingState()
        # What fine-tuning takes from the parent
        self.first_weights: Weights = {}  # any that are not here are drawn from the seed
        self.inherited_search: dict[str, Any] = {}  # settings of the parent's generation config
        self.replay: Replay = ()  # pairs that keep the parent's other directions from being forgotten
        self.may_keep_parent = False  # whether the parent has the model's class and all its directions

    def choose_settings(self) -> None:
        """The preset with the user's changes. The plan fills in what is None, which gives `settings`."""
        self.asked = choose_settings(self.request.preset, self.request.requested)

    @property
    def before(self) -> RunRecord | None:
        """The record of the updates that this run resumes or continues."""
        return self.earlier or (self.previous_record if self.previous.get("has_checkpoint") else None)

    def translator(self) -> BareTranslator:
        return BareTranslator(self.model, self.tokenizer)

    def begin_record(self) -> RunRecord:
        """The record of a run that starts or resumes. `finish` adds its length and its scores."""
        request, earlier, mixture, data = self.request, self.earlier, self.mixture, self.data
        if earlier and self.state.is_over(self.settings):  # keep the hardware and versions that trained it
            earlier.license = request.license or earlier.license
            earlier.keep_checkpoints = request.keep_checkpoints or earlier.keep_checkpoints
            return earlier
        parent, before = request.from_model, self.before
        ancestors = before.lineage if before else []
        if (parent or request.teacher) and not before:
            from ..inference.provenance import joined_lineage, lineage

            ancestors = self.group.on_main(lambda: lineage(parent, request.revision) if parent else [])
            ancestors += self.group.on_main(lambda: joined_lineage(request.teacher))
        return RunRecord(
            command=request.command or request.as_call(),
            preset=request.preset,
            from_model=parent,
            revision=request.revision,
            lineage=ancestors,
            continued=self.previous,
            teacher=self.teacher,
            parent_scores=before.parent_scores if before else {},
            model_class=request.class_name,
            changed_code=changed_code(self.model),
            license=request.license or (before.license if before else None),
            data=DataRecord(
                name=mixture.name,
                hub_id=mixture.corpora[0].hub_id,
                config=request.data_config,
                source=mixture.source,
                target=mixture.target,
                both_directions=mixture.both_directions,
                clean=request.clean,
                overlap_limit=mixture.overlap_limit,
                fingerprint=mixture.fingerprint,
                pairs=len(data.training.usable),
                validation_pairs=sum(map(len, data.scored["validation"].values())),
                skipped=data.training.skipped,
                corpora=mixture.parts,
                monolingual=mixture.files,
                directions=[list(direction) for direction in directions_of(self.model.config)],
                tagged_targets=tagged_targets(self.model.config),
            ),
            requested=request.requested,
            left_open=request.left_open,
            settings=asdict(self.settings),
            parameters=self.model.num_parameters(),
            processes=self.group.size,
            hardware=self.group.hardware(),
            precision=self.group.precision,
            keep_checkpoints=request.keep_checkpoints or (earlier.keep_checkpoints if earlier else 1),
            versions=versions(),
        )


class TrainingData:
    """A run's pairs as token ids, batched, and checked for anything that would stop the run later."""

    def __init__(self, run: ActiveRun) -> None:
        mixture, tokenizer, settings = run.mixture, run.tokenizer, run.asked
        config, vocabulary = VanillaTransformerConfig.from_dict(dict(run.config)), tokenizer.get_vocab()
        has_tags = any(map(TAG.fullmatch, vocabulary))

        def tokens(direction: Direction, texts: Dataset, *max_length: int) -> TokenPairs:
            if has_tags:
                target = choose_directions(config, *direction)[0].target  # as the model spells it
                texts = with_tag(texts, target if target in tagged_targets(config) else None)
            return tokenise(texts, tokenizer, *max_length)

        def usable(direction: Direction, texts: Dataset, name: str) -> TokenPairs:
            pairs = tokens(direction, texts, settings.max_length)
            if not len(pairs.usable):
                raise UserError(
                    f"No {name} is left, {direction}: {pairs.skipped['empty']:,} are empty, and "
                    f"{pairs.skipped['too_long']:,} have more than `max_length` {settings.max_length} tokens."
                )
            return pairs

        # The splits to translate at the end, as text
        self.scored = {split: mixture.scored(split) for split in run.request.scored_splits}
        self.training = TokenPairs.join([usable(*item, "training pair") for item in mixture.train.items()])
        parts = [self.training]
        for source, target, replayed in run.replay:
            texts = mixture.extended([], cached_by_text(replayed, "The replayed text"))
            parts.append(tokens(Direction(source, target), texts, settings.max_length))
        validation = self.scored["validation"].items()
        self.validation = TokenPairs.join([usable(*item, "validation pair") for item in validation])
        self.monolingual = [usable(way.reverse, x, "monolingual line") for way, x in mixture.monolingual]
        for split, directions in self.scored.items():
            for direction, texts in directions.items():
                if has_tags:  # scoring would refuse a source that starts with another target's tag
                    as_in_model = choose_directions(config, *direction)[0]
                    for source, _ in scan(texts):
                        without_own_tag(config, vocabulary, source, as_in_model)
                _check_scorable(tokens(direction, texts), split, segment_limit(config))
        pairs = TokenPairs.join(parts)
        self.sampler = BatchSampler(pairs, settings.batch_tokens, settings.seed, settings.length_groups)
        self.augmentation = None
        if settings.augment:
            self.augmentation = Augmentation(
                pairs, tokenizer, settings.augment, settings.max_length, settings.seed
            )

    def pairs_seen(self, updates: float) -> float:
        """About how many pairs this many updates train on."""
        return updates * len(self.sampler.pairs.usable) / len(self.sampler)


def _check_scorable(pairs: TokenPairs, name: str, limit: int) -> None:
    """Scoring skips nothing, so find before training what would stop it afterwards."""
    row = int(pairs.lengths[:, 0].argmax())
    if (length := pairs.lengths[row, 0]) > limit:
        count = f"{length:,}" if length != pairs.counted + 1 else f"over {pairs.counted:,}"
        raise UserError(f"The source of {name} pair {row + 1:,} has {count} tokens; the limit is {limit:,}.")


@dataclass
class TrainingState:
    """How far a run has come. Every process holds the same values, and a checkpoint saves them."""

    step: int = 0
    seconds: float = 0.0
    stopped: bool = False  # by `on_validation` or `patience`
    metrics_size: int = 0  # bytes of metrics.jsonl
    sample_size: int = 0  # validation sentences to translate; it is chosen at the first validation
    snapshots: int = 0
    best_step: int = 0
    best_loss: float | None = None
    stale: int = 0  # validations since the best
    cooling_from: int = 0  # once `patience` has run out, the rate falls to zero between these two updates
    cooling_to: int = 0
    warming_from: int = 0  # the update after which a continued run's rate rises from zero again
    snapshot_sum: Weights = field(default_factory=dict)
    best_weights: Weights = field(default_factory=dict)
    parent_weights: Weights = field(default_factory=dict)  # if the run could fall back on them

    def progress(self, settings: ResolvedSettings) -> float:
        """The share of the run that is done, by the clock or by updates."""
        if settings.minutes:
            return self.seconds / (60 * settings.minutes)
        return self.step / (settings.steps or 1)

    def is_over(self, settings: ResolvedSettings) -> bool:
        return self.stopped or self.progress(settings) >= 1

    def rate_share(self, settings: ResolvedSettings) -> float:
        """How much of the schedule's learning rate the present update takes."""
        share = min(1.0, (self.step - self.warming_from) / settings.warmup) if self.warming_from else 1.0
        if self.cooling_to:
            share *= (self.cooling_to - self.step + 1) / (self.cooling_to - self.cooling_from)
        return share

    def take_snapshot(self, model: nn.Module) -> None:
        for name, weight in model.named_parameters():
            self.snapshot_sum[name] = self.snapshot_sum.get(name, 0) + weight.detach()
        self.snapshots += 1

    def average(self) -> Weights:
        return {name: total / self.snapshots for name, total in self.snapshot_sum.items()}

    def note_if_best(self, validation_loss: float, model: nn.Module | None) -> None:
        """The best weights are kept too, if the model is given."""
        self.stale += 1
        if self.best_loss is None or validation_loss < self.best_loss:
            self.best_step, self.best_loss, self.stale = self.step, validation_loss, 0
            self.best_weights = copy_weights(model) if model else {}


def copy_weights(model: nn.Module) -> Weights:
    return {name: tensor.to("cpu", copy=True) for name, tensor in unique_state(model).items()}


def set_weights(model: nn.Module, weights: Weights) -> None:
    state = model.state_dict() if weights else {}  # an export has none, and is given none
    for name, tensor in weights.items():
        state[name].copy_(tensor)


def config_of(model: Model) -> dict[str, Any]:
    """A model's config as a dict, without the fields that name the class that saved it."""
    return {k: v for k, v in model.config.to_dict().items() if k not in ("auto_map", "model_type")}


def needed_tags(config: dict[str, Any]) -> list[str]:
    return [tag(language) for language in tagged_targets(SimpleNamespace(**config))]
