"""The training loop. Read `Updater.update` and `Updater.backward` first: they are one update.

An update's pairs are dealt out to the processes. Each reads its share ahead of time, and makes it into
batches that fit in memory. For each batch it computes the loss, and runs the backward pass. The gradients add
up to that of the mean loss of a target token, and the optimiser takes one step. `Loop` repeats that,
validates and saves.
"""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from ..data.batches import Batch, collate, halves, like_lengths, micro_batches, target_tokens
from ..data.tokens import Pair
from ..dropout import Dropout
from ..errors import Interrupted
from ..inference.pytorch.generation import inheritance
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.checkpoints import Checkpoint, save_checkpoint, unique_state
from ..runtime.devices import PRECISIONS, current_device, memory_bytes, side_by_side
from ..runtime.processes import ProcessGroup, accelerate, only_optimizer
from ..runtime.products import keep_freed_memory
from ..runtime.signals import stop_requests
from .initialisation import position_dims
from .loss import Loss, Shortlist, Shortlists, call
from .monitor import Monitor, Validator
from .optimizers import Spelling, learning_rate, make_optimizer
from .run import ActiveRun, TrainingState, set_weights
from .settings import ResolvedSettings
from .shares import Share, shares_ahead

WORTH_SHARING = 900  # With fewer target tokens, two threads mostly wait for the interpreter's lock.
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
        self.loss = Loss(model, settings.consistency, PRECISIONS[group.precision]).train()
        if group.compile:
            from .compiling import compiled

            self.loss.compiled = compiled(call, group.compile_options())
            self.loss.is_fused &= not settings.shortlist  # with one, the model is compiled whole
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

        # Packed batches have no padding: see packing.py.
        self.packs = self.loss.is_fused and group.compile
        self.micro_batch_tokens = micro_batch_tokens or self._default_micro_batch_tokens()
        self.graphs: Any = None
        if self.packs and group.device.type == "cuda":
            from .compiling import CudaGraphs, fits_in_a_graph

            self.graphs = CudaGraphs(self) if fits_in_a_graph(self) else None
        # A changed or compiled model may keep state or draw random numbers, which threads would share.
        alone_on_cpu = group.size == 1 and group.device.type == "cpu" and group.precision != "fp16"
        self.uses_threads = alone_on_cpu and self.loss.stock_model and not group.compile
        self._twins: list[tuple[Loss, list[Any]]] = []  # one for each thread
        # Setting the thread count stops MKL from varying it, which could make a resumed run round otherwise.
        torch.set_num_threads(torch.get_num_threads())
        keep_freed_memory()

    def update(
        self, pairs: Sequence[Pair], step: int, rate: float, shortlist: Shortlist | None = None
    ) -> Tensor:
        """Learn from a whole update's pairs, or a `Share`. Returns this process's part of the summed loss."""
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
        if not isinstance(share := pairs, Share):
            lengths = np.array([[len(side) for side in pair] for pair in pairs])
            share = self.share(pairs[self.group.rank :: self.group.size], lengths)
        # Two threads on a CPU, or a CUDA graph, give the same gradient as the loop below, and sooner.
        if share.for_threads:
            return self._on_two_threads(share, shortlist)
        if self.graphs:
            return self.graphs(share.batches[0], share.weight) * bool(share)

        total = torch.zeros((), device=self.group.device)
        for number, batch in enumerate(share.batches, 1):
            # The processes average their gradients only during the last batch's backward pass.
            with self.accelerator.no_sync(self.network) if number < len(share.batches) else nullcontext():
                loss = self.network(batch, shortlist)
                self.accelerator.backward(loss * (share.weight * self.group.size * self.least_parts))
            total += loss.detach()
        return total * bool(share)

    def share(self, pairs: Sequence[Pair], lengths: np.ndarray) -> Share:
        """This process's `pairs` as batches. `lengths` are those of the whole update's pairs: [pairs, 2]."""
        share, tokens, device = Share(pairs), int(lengths[:, 1].sum()), self.group.device
        share.for_threads = self.uses_threads and self.passes * tokens >= WORTH_SHARING
        share.weight = 1 / tokens if pairs else 0.0
        # A process with no pair must still join in averaging the gradients, so it runs one with weight 0.
        pairs = pairs or [(np.array([self.model.config.eos_token_id]),) * 2]
        limit = self.micro_batch_tokens // self.passes
        if self.least_parts > 1:
            limit = min(limit, -(-tokens // self.group.size // self.least_parts))
        with current_device(device):
            if self.packs:
                from .packing import pack_in_parts

                most = None if self.graphs else limit
                share.batches = pack_in_parts(pairs, most, self.start_token, self.passes, device)
            elif share.for_threads:
                share.batches = [self._padded(half, limit // 2) for half in halves(pairs) if half]
            else:
                share.batches = self._padded(pairs, limit)
        return share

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

    def _padded(self, pairs: Sequence[Pair], limit: int) -> list[Any]:
        """Parts of at most `limit` tokens: each a batch or, for fused layers, a list of them.

        Grouping by length pays only on a CPU.
        """
        is_fused, device = self.loss.is_fused, self.group.device
        groups = like_lengths(pairs) if device.type == "cpu" else [pairs]
        together, room = list[list[Batch]](), 0
        for part in (part for group in groups for part in micro_batches(group, limit)):
            batch = collate(part, self.start_token, device)
            if (size := max(batch.source.numel(), batch.shifted.numel())) > room or not is_fused:
                together, room = [*together, []], limit
            together[-1].append(batch)
            room -= size
        return together if is_fused else [batch for (batch,) in together]

    def _default_micro_batch_tokens(self) -> int:
        """As many tokens as fit in a third of a GPU's memory, by a generous count of their activations."""
        config = self.model.config
        if self.group.device.type != "cuda":
            return max(2560, 10 * config.d_model)  # larger parts fall out of the cache, and are slower
        layers = config.encoder_layers + config.decoder_layers
        token_bytes = 4 * layers * (16 * config.d_model + config.d_ff)
        if self.packs:
            token_bytes += 4 * config.vocab_size  # the logits and their gradient, in half precision
        elif not self.loss.stock_loss:
            token_bytes += 16 * config.vocab_size  # the logits, their softmax, and the gradient of each
        least_memory = -int(self.group.max(-memory_bytes(self.group.device)))  # all must cut batches alike
        return max(1024, least_memory // 3 // token_bytes)

    def twin(self) -> tuple[Loss, list[nn.Parameter]]:
        """A `Loss` and its weights, which share the model's memory and hooks, but not its gradients."""
        shared = {id(x): nn.Parameter(x.detach(), x.requires_grad) for x in self.model.parameters()}
        for weight in self.weights:
            shared[id(weight)]._backward_hooks = weight._backward_hooks
        model, loss = copy.deepcopy(self.model, shared), self.loss
        return Loss(model, loss.consistency, loss.dtype, loss.compiled).train(), _trained(model)

    def _on_two_threads(self, share: Share, shortlist: Shortlist | None) -> Tensor:
        """Each thread has its own half, seed and gradients, so their sum is repeatable."""
        self._twins = self._twins or [self.twin() for _ in range(2)]

        def differentiate(batches: list[Any], twin: tuple[Loss, Any], seed: int) -> Tensor:
            token, total = Dropout.generator.set(torch.Generator().manual_seed(seed)), torch.zeros(())
            try:
                for batch in batches:
                    loss = twin[0](batch, shortlist)
                    self.accelerator.backward(loss * (share.weight * self.least_parts))
                    total += loss.detach()
                return total
            finally:
                Dropout.generator.reset(token)

        with side_by_side(2) as each:
            losses = [*each(differentiate, share.batches, self._twins, torch.randint(2**62, [2]).tolist())]
        for weight, first, second in zip(self.weights, *(twins for _, twins in self._twins), strict=True):
            weight.grad = first.grad if second.grad is None else first.grad.add_(second.grad)
            first.grad = second.grad = None
        return torch.stack(losses).sum()


def _trained(module: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in module.parameters() if weight.requires_grad]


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
            shares = cleanup.enter_context(shares_ahead(data, updater, state.step))
            started, self.saved_at = time.monotonic() - state.seconds, (state.step, state.seconds)
            agreed = group.start_max(state.seconds, False)
            while not state.is_over(settings):
                before, pairs = state.progress(settings), next(shares)
                state.step += 1
                rate = learning_rate(settings, state.step, before) * state.rate_share(settings)
                shortlist = shortlists.draw(pairs.whole, state.step, before)
                loss = updater.update(pairs, state.step, rate, shortlist)

                # Processes agree on the clock and on a stop. They read it an update later, so none waits.
                earlier, agreed = agreed, group.start_max(time.monotonic() - started, signalled.is_set())
                state.seconds, interrupted = earlier() if group.size > 1 else agreed()
                after = state.progress(settings)
                monitor.count(loss, target_tokens(pairs))
                save = bool(interrupted) or self._checkpoint_is_due()
                validate = validator.is_due(before, after) or state.step == state.cooling_to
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
                if self.saved_at[0] != state.step:
                    self.save()
                raise Interrupted(f"Stopped and saved at update {state.step:,}. The same command resumes.")

    def save(self) -> None:
        self.saved_at = self.active.state.step, self.active.state.seconds
        self.active.group.on_main(self._write_checkpoint)

    def _checkpoint_is_due(self) -> bool:
        state, every = self.active.state, self.active.request.save_every
        return state.step % every == 0 if every else state.seconds > self.saved_at[1] + SAVE_SECONDS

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
            keep = run.record.keep_checkpoints
            save_checkpoint(run.folder.checkpoints, state.step, Checkpoint(tensors, facts), keep)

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
