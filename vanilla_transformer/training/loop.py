"""The training loop. Read `Updater.update` and `Updater.backward` first: they are one update.

An update's pairs are dealt out to the processes. Each cuts its share into parts that fit in memory, and for
each part makes a batch, computes the loss, and runs the backward pass. The gradients add up to that of the
mean loss of a target token, and the optimiser takes one step. `Loop` repeats that, validates and saves.
"""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from queue import SimpleQueue

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from ..data.batches import collate, halves, like_lengths, micro_batches, padded_tokens, target_tokens
from ..data.tokens import Pair
from ..dropout import Dropout
from ..errors import Interrupted
from ..inference.pytorch.generation import inheritance
from ..modeling_vanilla_transformer import IGNORED
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.checkpoints import Checkpoint, save_checkpoint, unique_state
from ..runtime.devices import PRECISIONS, current_device, memory_bytes, side_by_side
from ..runtime.processes import ProcessGroup, accelerate, only_optimizer
from ..runtime.signals import stop_requests
from .initialisation import position_dims
from .loss import Loss, Shortlist, Shortlists
from .monitor import Monitor, Validator
from .optimizers import Spelling, learning_rate, make_optimizer
from .packing import CudaGraphs, PackedBatch, pack
from .run import ActiveRun, TrainingState, set_weights
from .settings import ResolvedSettings

WORTH_SHARING = 900  # With fewer target tokens, two threads mostly wait for the interpreter's lock.
# The largest update that is a CUDA graph, as a share of `micro_batch_tokens`. Graphs keep their memory.
GRAPH_SHARE = 0.25
LOG_EVERY = 20  # updates; reading the loss is the only time that the host waits for a GPU
SAVE_SECONDS = 300


class Updater:
    """A model and its optimiser, on the group's device."""

    def __init__(
        self,
        model: Model,
        settings: ResolvedSettings,
        group: ProcessGroup,
        micro_batch_tokens: int | None = None,
        tokenizer: Tokenizer | None = None,  # without it, `spelling_rate` does nothing
    ) -> None:
        self.model, self.settings, self.group = model.to(group.device), settings, group
        self.add_gradient: Callable[[int], None] | None = None  # of a further loss, for the given step
        self.weights, self.embeddings = _trained(model), model.get_input_embeddings()
        self.spelling = None
        if tokenizer and settings.spelling_rate:
            self.spelling = Spelling(tokenizer, self.embeddings.get_parameter("weight"))
        options = group.compile_options() if group.compile else None
        self.loss = Loss(model, settings.consistency, PRECISIONS[group.precision], options).train()
        optimizer = make_optimizer(model, settings, group.precision, self.spelling)
        # `network` is `loss` under autocast. Its backward pass averages the gradients over the processes.
        self.accelerator, self.network, self.optimizer = accelerate(
            self.loss, optimizer, group, may_skip_weights=not self.loss.stock_model
        )
        self.scaler = self.accelerator.scaler or torch.amp.GradScaler(enabled=False)
        # The user's accelerator may ask for this many parts. `accelerator.backward` divides each loss by it.
        self.least_parts = self.accelerator.gradient_accumulation_steps
        self.start_token = model.config.decoder_start_token_id or 0
        self.passes = 2 if settings.consistency else 1  # of each pair through the model

        self.packs = self.loss.can_pack and group.compile  # batches have no padding: see packing.py
        self.micro_batch_tokens = micro_batch_tokens or self._default_micro_batch_tokens()
        self.graphs, has_own_graphs = None, options and options["mode"]  # as "reduce-overhead" has
        # The first iterations of DistributedDataParallel cannot be recorded, so it gets no graphs.
        if self.packs and group.device.type == "cuda" and self.network is self.loss and not has_own_graphs:
            self.graphs = CudaGraphs(self._in_a_graph, self.weights)
        # A changed or compiled model may keep state or draw random numbers, which threads would share.
        alone_on_cpu = group.size == 1 and group.device.type == "cpu" and group.precision != "fp16"
        self.uses_threads = alone_on_cpu and self.loss.stock_model and not group.compile
        self._copies: SimpleQueue[tuple[Loss, list[nn.Parameter]]] = SimpleQueue()  # one for each thread
        # Setting the thread count stops MKL from varying it, which could make a resumed run round otherwise.
        torch.set_num_threads(torch.get_num_threads())

    def update(
        self, pairs: Sequence[Pair], step: int, rate: float, shortlist: Shortlist | None = None
    ) -> Tensor:
        """Learn from the pairs of a whole update. Returns this process's part of their summed loss."""
        with self._updating():
            self._seed(step)
            loss = self.backward(pairs, shortlist)
            if self.add_gradient:
                self.add_gradient(step)
            if self.settings.clip_norm:
                self.accelerator.clip_grad_norm_(self.weights, self.settings.clip_norm)
            if self.settings.initializer == "structured":
                self._leave_positions_alone()
            if self.spelling:
                self.spelling.take_gradient()
            for param_group in self.optimizer.param_groups:
                param_group["lr"] = param_group["rate"] * rate
            self.optimizer.step()  # in fp16, it skips an update whose gradient overflowed
            if self.spelling:
                self.spelling.move_embeddings()
            self.optimizer.zero_grad()
        return loss

    def backward(self, pairs: Sequence[Pair], shortlist: Shortlist | None = None) -> Tensor:
        """Leave in every process the gradient of the mean loss. Returns this process's part of the sum."""
        # A lone process has two faster ways to the same gradient. On a CPU, the first is the usual one.
        if self.uses_threads and self.passes * target_tokens(pairs) >= WORTH_SHARING:
            return self._on_two_threads(pairs, shortlist)
        if self.graphs and not shortlist and _packed_tokens(pairs) <= GRAPH_SHARE * self._most_tokens(pairs):
            return self.graphs(self._pack(pairs))

        mine, is_packed = pairs[self.group.rank :: self.group.size], self.packs and not shortlist
        # A process with no pair must still join in averaging the gradients, so it runs one with weight 0.
        parts = self._split(mine, self._most_tokens(pairs), is_packed) if mine else [pairs[:1]]
        weight = self.group.size / target_tokens(pairs) if mine else 0.0
        total = torch.zeros((), device=self.group.device)
        for number, part in enumerate(parts, 1):
            batch = self._pack(part) if is_packed else collate(part, self.start_token, self.group.device)
            # The processes exchange gradients only during the last part's backward pass.
            with self.accelerator.no_sync(self.network) if number < len(parts) else nullcontext():
                loss = self.network(batch, shortlist)
                self.accelerator.backward(loss * (weight * self.least_parts))
            total += loss.detach()
        return total if mine else 0 * total

    def rehearse(self, pairs: Sequence[Pair], shortlist: Shortlist | None = None) -> None:
        """Compute a gradient and discard it, to warm the device up or to time it."""
        with self._updating():
            self.backward(pairs, shortlist).item()
            self.optimizer.zero_grad()

    def optimised(self) -> dict[str, Tensor]:
        """Every tensor that the optimiser may keep a state for, by name."""
        weights: dict[str, Tensor] = dict(self.model.named_parameters())
        return weights | ({"spelling": self.spelling.step} if self.spelling else {})

    @contextmanager
    def _updating(self) -> Iterator[None]:
        with current_device(self.group.device), only_optimizer(self.accelerator, self.optimizer):
            yield

    def _seed(self, step: int) -> None:
        """Seeding each update leaves no generator state to save, whatever the number of processes."""
        seed = int(np.random.SeedSequence([self.settings.seed, step, self.group.rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.group.device.type != "cpu":
            torch.get_device_module(self.group.device).manual_seed(seed)

    def _leave_positions_alone(self) -> None:
        """A structured model's embeddings are zero in their first dimensions, and must stay so."""
        gradient = self.embeddings.get_parameter("weight").grad
        if gradient is not None:
            gradient[:, : position_dims(self.model.config.d_model)] = 0

    def _most_tokens(self, pairs: Sequence[Pair]) -> int:
        """The limit on one part of this update, by the memory and by the accelerator's accumulation steps."""
        limit = self.micro_batch_tokens // self.passes
        if self.least_parts > 1:
            return min(limit, -(-target_tokens(pairs) // self.group.size // self.least_parts))
        return limit

    def _split(self, pairs: Sequence[Pair], limit: int, is_packed: bool = False) -> list[Sequence[Pair]]:
        """Parts of at most `limit` tokens. Grouping by length makes more parts, which pays only on a CPU."""
        if is_packed:
            count = min(len(pairs), -(-_packed_tokens(pairs) // limit))
            return [pairs[part::count] for part in range(count)]
        groups = like_lengths(pairs) if self.group.device.type == "cpu" else [pairs]
        return [part for group in groups for part in micro_batches(group, limit)]

    def _pack(self, pairs: Sequence[Pair]) -> PackedBatch:
        device = self.group.device
        return pack(pairs, self.start_token, self.passes, device, few_shapes=device.type == "cuda")

    def _default_micro_batch_tokens(self) -> int:
        """As many tokens as fit in a third of a GPU's memory, by a generous count of their activations."""
        if self.group.device.type != "cuda":
            return 2560  # larger parts fall out of the cache, and are slower
        config = self.model.config
        layers = config.encoder_layers + config.decoder_layers
        token_bytes = 4 * layers * (16 * config.d_model + config.d_ff)
        if self.packs:
            token_bytes += 4 * config.vocab_size  # the logits and their gradient, in half precision
        elif not self.loss.stock_loss:
            token_bytes += 16 * config.vocab_size  # the logits, their softmax, and the gradient of each
        return max(1024, memory_bytes(self.group.device) // 3 // token_bytes)

    def _in_a_graph(self, batch: PackedBatch) -> Tensor:
        """What a CUDA graph records. It counts tokens on the device, or every replay would use one count."""
        loss, tokens = self.network(batch), (batch.unpack()[2] != IGNORED).sum() / self.passes
        self.accelerator.backward(loss * self.least_parts / tokens)
        return loss.detach()

    def _on_two_threads(self, pairs: Sequence[Pair], shortlist: Shortlist | None) -> Tensor:
        """Two parts at a time. Each has its own seed and is added in order, so the sum is repeatable."""
        limit, weight = self._most_tokens(pairs) // 2, 1 / target_tokens(pairs)
        parts = [part for half in halves(pairs) for part in self._split(half, limit)]
        parts.sort(key=padded_tokens, reverse=True)  # so that the threads end together
        while self._copies.qsize() < 2:  # each shares the weights' memory, but has gradients of its own
            shared = {id(x): nn.Parameter(x.detach(), x.requires_grad) for x in self.model.parameters()}
            own = Loss(copy.deepcopy(self.model, shared), self.loss.consistency, self.loss.dtype).train()
            self._copies.put((own, _trained(own)))

        def differentiate(part: Sequence[Pair], seed: int) -> tuple[Tensor, list[Tensor | None]]:
            network, parameters = self._copies.get()
            token = Dropout.generator.set(torch.Generator().manual_seed(seed))
            try:
                loss = network(collate(part, self.start_token, self.group.device), shortlist)
                self.accelerator.backward(loss * (weight * self.least_parts))
                return loss.detach(), [parameter.grad for parameter in parameters]
            finally:
                Dropout.generator.reset(token)
                for parameter in parameters:
                    parameter.grad = None
                self._copies.put((network, parameters))

        total = torch.zeros(())
        with side_by_side(2) as each:
            for loss, gradients in each(differentiate, parts, torch.randint(2**62, [len(parts)]).tolist()):
                total += loss
                for parameter, gradient in zip(self.weights, gradients, strict=True):
                    parameter.grad = gradient if parameter.grad is None else parameter.grad.add_(gradient)
        return total


def _trained(module: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in module.parameters() if weight.requires_grad]


def _packed_tokens(pairs: Sequence[Pair]) -> int:
    return max(target_tokens(pairs), sum(len(source) for source, _ in pairs))


class Loop:
    """Updates, logs, validates and saves, until the run's steps or minutes are spent."""

    def __init__(self, run: ActiveRun, updater: Updater) -> None:
        self.active, self.data, self.updater = run, run.data, updater

    def run(self) -> None:
        run, data, updater = self.active, self.data, self.updater
        state, settings, group = run.state, run.settings, run.group
        shortlists = Shortlists(data.sampler.pairs, run.model, settings)
        validator = Validator(run, updater.loss, updater.micro_batch_tokens)
        with ExitStack() as cleanup:
            monitor, signalled = Monitor(run, cleanup), cleanup.enter_context(stop_requests())
            started, self.saved_at = time.monotonic() - state.seconds, state.seconds
            while not state.is_over(settings):
                before = state.progress(settings)
                pairs = data.sampler.at(state.step)
                if data.augmentation:
                    pairs = data.augmentation.vary(pairs, state.step)
                state.step += 1
                rate = learning_rate(settings, state.step, before)
                loss = updater.update(pairs, state.step, rate, shortlists.draw(pairs, state.step, before))

                state.seconds = group.max(time.monotonic() - started)  # so that all processes end together
                interrupted, after = group.any(signalled.is_set()), state.progress(settings)
                monitor.count(loss, target_tokens(pairs))
                save = interrupted or self._checkpoint_is_due()
                validate = validator.is_due(before, after)
                if validate or save or state.step % LOG_EVERY == 0:
                    monitor.log_training(rate, check_weights=validate or save)
                if validate:
                    validator.validate(monitor)
                if _snapshot_is_due(settings, before, after) or state.stopped:
                    state.take_snapshot(run.model)
                if save or state.is_over(settings):
                    self.save()
                monitor.advance(after)
                if interrupted:
                    break
            if group.any(signalled.is_set()):
                if self.saved_at != state.seconds:
                    self.save()
                raise Interrupted(f"Stopped and saved at update {state.step:,}. The same command resumes.")

    def save(self) -> None:
        self.saved_at = self.active.state.seconds
        self.active.group.on_main(self._write_checkpoint)

    def _checkpoint_is_due(self) -> bool:
        state, every = self.active.state, self.active.request.save_every
        return state.step % every == 0 if every else state.seconds > self.saved_at + SAVE_SECONDS

    def _write_checkpoint(self) -> None:
        """The tensors are named `kind/parameter`, as in `weight/lm_head.weight`."""
        run, state, updater = self.active, self.active.state, self.updater
        kinds = {"weight": unique_state(run.model), "sum": state.snapshot_sum}
        kinds |= {"best": state.best_weights, "parent": state.parent_weights}
        tensors = {f"{kind}/{name}": x for kind, named in kinds.items() for name, x in named.items()}
        for name, weight in updater.optimised().items():
            tensors |= {f"{kind}/{name}": x for kind, x in updater.optimizer.state.get(weight, {}).items()}
        run.model._note_code()
        facts = {
            "position": {name: value for name, value in vars(state).items() if not isinstance(value, dict)},
            "settings": asdict(run.settings),
            "scaler": updater.scaler.state_dict(),
            "config": run.model.config.to_dict(),
            "search": inheritance(run.model, run.settings.max_length),
            "replay": run.replay,
            "tokenizer": run.tokenizer.backend_tokenizer.to_str(),
        }
        with run.folder.writing():
            save_checkpoint(run.folder.checkpoints, state.step, Checkpoint(tensors, facts))

    def restore(self, checkpoint: Checkpoint) -> None:
        """Put the weights, the optimiser, fp16's loss scale and the run's progress back as they were."""
        updater, weights, device = self.updater, self.updater.optimised(), self.updater.group.device
        set_weights(updater.model, checkpoint.of_kind("weight"))  # rehearsing may have changed a buffer
        for key, saved in checkpoint.tensors.items():
            kind, _, name = key.partition("/")
            if kind not in ("weight", "sum", "best", "parent", "back"):  # only older checkpoints hold "back"
                updater.optimizer.state[weights[name]][kind] = saved.to(device, copy=True)
        if checkpoint.facts["scaler"]:
            updater.scaler.load_state_dict(checkpoint.facts["scaler"])
        self.active.state = TrainingState(
            **checkpoint.facts["position"],
            snapshot_sum={name: x.to(device, copy=True) for name, x in checkpoint.of_kind("sum").items()},
            best_weights={name: x.clone() for name, x in checkpoint.of_kind("best").items()},
            parent_weights={name: x.clone() for name, x in checkpoint.of_kind("parent").items()},
        )


def _snapshot_is_due(settings: ResolvedSettings, before: float, after: float) -> bool:
    """The snapshots to average are evenly spaced, and the last is at the run's end."""
    moments = (1 - i * settings.average_spacing for i in range(1, settings.average))
    return after >= 1 or any(before + 1e-12 < moment <= after + 1e-12 for moment in moments)
