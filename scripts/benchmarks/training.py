"""Training speed beside MarianMTModel: the same weights, pairs, loss and threads.

For example:
    python scripts/benchmarks/training.py --data bentrevett/multi30k [--compile]
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from timing import Result, Work, argument_parser, compare, report
from tokenizers import Tokenizer
from torch.nn.attention import sdpa_kernel
from torch.nn.functional import cross_entropy

from vanilla_transformer import VanillaTransformerConfig, VanillaTransformerForConditionalGeneration
from vanilla_transformer.data.batches import BatchSampler, collate, target_tokens
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.tokens import Pair, TokenPairs, default_vocab_size, learn_vocabulary, tokenise
from vanilla_transformer.runtime.devices import ATTENTION_KERNELS
from vanilla_transformer.runtime.processes import ProcessGroup, join_process_group
from vanilla_transformer.runtime.products import has_fast_bfloat16
from vanilla_transformer.sharing.export import to_marian
from vanilla_transformer.training.loop import Updater
from vanilla_transformer.training.presets import SMALL, resolve
from vanilla_transformer.training.settings import SHAPE, Settings

Step = Callable[[Sequence[Pair]], torch.Tensor]  # makes an update, and returns its loss
RATE = 1e-4
NAMES = {"no": "float32", "bf16": "bf16"}
OURS, MARIAN, MATRIX_RATE = "Our loop", "Marian", "As fast as `torch.mm`"


def through_forward(model: torch.nn.Module, device: torch.device, precision: str) -> Step:
    """What Trainer does with a batch, less its own overhead, and with the attention kernels that we use."""
    model.to(device).train().requires_grad_(True)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_("embed_positions" not in name)  # Marian's sinusoids are not learnt
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)

    def step(pairs: Sequence[Pair]) -> torch.Tensor:
        batch = collate(pairs, model.config.decoder_start_token_id, device)
        source, labels = batch.source, torch.full_like(batch.shifted, -100)
        labels.view(-1)[batch.real] = batch.labels
        with (
            torch.autocast(device.type, torch.bfloat16, precision == "bf16"),
            sdpa_kernel(ATTENTION_KERNELS),
        ):
            if model.config.model_type == "marian":  # its own loss has no label smoothing
                logits = model(source, batch.source_mask, batch.shifted, use_cache=False).logits
                loss = cross_entropy(logits.flatten(0, 1), labels.flatten(), label_smoothing=0.1)
            else:
                loss = model(source, batch.source_mask, labels=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def new_model(settings: Settings) -> VanillaTransformerForConditionalGeneration:
    torch.manual_seed(0)
    shape = settings.shape() | {"vocab_size": settings.vocab_size, "dropout": settings.dropout}
    return VanillaTransformerForConditionalGeneration(VanillaTransformerConfig(**shape))


def our_loop(settings: Settings, group: ProcessGroup, tokenizer: Tokenizer | None = None) -> Step:
    updater = Updater(new_model(settings), resolve(settings, 1, 1), group, tokenizer=tokenizer)
    return lambda pairs: updater.update(pairs, 1, RATE)


def marian(settings: Settings, device: torch.device, precision: str) -> Step:
    return through_forward(to_marian(new_model(settings)), device, precision)


def over(batches: list[list[Pair]], step: Step) -> Work:
    def work() -> float:
        losses = torch.stack([step(batch) for batch in batches])
        if not losses.isfinite().all():
            raise FloatingPointError("The loss is not finite, so the speed would mean nothing.")
        return sum(map(target_tokens, batches))

    return work


def sorted_batches(pairs: TokenPairs, size: int, tokens: int) -> list[list[Pair]]:
    updates = BatchSampler(pairs, size)
    return [updates.at(step) for step in range(max(1, tokens // size))]


def linear_operations(settings: Settings, batches: list[list[Pair]]) -> float:
    """Of the linear layers on real tokens, forward and backward, for each target token."""
    source, target = (sum(len(pair[side]) for batch in batches for pair in batch) for side in (0, 1))
    square, feed_forward = settings.d_model**2, 2 * settings.d_model * settings.d_ff
    for_source = settings.encoder_layers * (4 * square + feed_forward) + settings.decoder_layers * 2 * square
    for_target = (
        settings.decoder_layers * (6 * square + feed_forward) + settings.d_model * settings.vocab_size
    )
    return 6 * (for_source * source / target + for_target)


class Counts(NamedTuple):
    """Of one update."""

    operations: int  # that Python asks of PyTorch. A compiled layer's call is one.
    launches: int  # of a GPU's kernels or graphs
    waits: int  # of the host for a GPU

    def __str__(self) -> str:
        return f"{self.operations:,} operations, {self.launches:,} launches and {self.waits} waits an update"


def count_operations(step: Step, batch: list[Pair]) -> Counts:
    step(batch).item()
    with torch.profiler.profile() as profiler:
        with torch.profiler.record_function("update"):
            loss = step(batch)
        loss.item()
    events = [event for event in profiler.events() if event.device_type.name == "CPU"]
    (update,) = (event.time_range for event in events if event.name == "update")
    events = [event for event in events if update.start <= event.time_range.start <= update.end]

    def is_operation(event: Any) -> bool:
        return event.name.startswith(("aten::", "CompiledFunction"))

    def is_outermost(event: Any) -> bool:
        return event.cpu_parent is None or (
            not is_operation(event.cpu_parent) and is_outermost(event.cpu_parent)
        )

    return Counts(
        sum(is_operation(event) and is_outermost(event) for event in events),
        sum("Launch" in event.name for event in events),
        sum("Synchronize" in event.name for event in events),
    )


def race_marian(
    settings: Settings, batches: list[list[Pair]], side: int, group: ProcessGroup, rounds: int
) -> tuple[dict[str, Result], Step]:
    """Our loop, Marian, and a loop whose linear layers ran as fast as a product of two square matrices.

    Also returns our loop, which is by then warm.
    """
    gpu, size = group.device.type == "cuda", settings.batch_tokens
    loop, peer = our_loop(settings, group), marian(settings, group.device, group.precision)
    operations = linear_operations(settings, batches)
    square = torch.randn(side, side, device=group.device, dtype=torch.bfloat16 if gpu else None)

    def multiply() -> float:
        return sum(2 * side * (square @ square).numel() for _ in range(20 if gpu else 2)) / operations

    turns = {OURS: {size: over(batches, loop)}, MARIAN: {size: over(batches, peer)}}
    results = compare(turns | {MATRIX_RATE: {side: multiply}}, group.device.type, rounds)
    return results, loop


def contenders(settings: Settings, group: ProcessGroup, tokenizer: Tokenizer) -> dict[str, Step]:
    """The first is what a plain `train` does. The others all use fused Adam, with no clipping."""
    adam = Settings(**{name: getattr(settings, name) for name in (*SHAPE, "dropout", "vocab_size")})
    steps = {f"`train`, {NAMES[group.precision]}": our_loop(settings, group, tokenizer)}
    if settings.optimizer != "adam":
        steps["The same with Adam alone"] = our_loop(adam, group)
    for precision in dict.fromkeys([group.precision, "no"]):
        name = NAMES[precision]
        if precision != group.precision:
            steps[f"`train`, {name}"] = our_loop(settings, replace(group, precision=precision), tokenizer)
        steps[f"Our `forward`, {name}"] = through_forward(new_model(settings), group.device, precision)
        steps[f"{MARIAN}, {name}"] = marian(settings, group.device, precision)
    return steps


def main(argv: list[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--shapes", nargs="+", choices=["small", "base"], default=["small", "base"])
    parser.add_argument("--tokens", type=int, help="target tokens in each turn")
    parser.add_argument("--precision", choices=NAMES, help="beside float32 (default: bf16 where it is fast)")
    parser.add_argument("--compile", action="store_true", help="compile our loop's update")
    parser.add_argument("--count", action="store_true", help="only count the operations in an update of base")
    args = parser.parse_args(argv)
    gpu = args.device == "cuda"
    texts = load_corpus(args.data, args.source, args.target).training_splits()[0]
    tokenizer = learn_vocabulary(texts, size=default_vocab_size(len(texts), spelling=True))  # `small`'s
    pairs = tokenise(texts, tokenizer)
    precision = args.precision or ("bf16" if gpu or has_fast_bfloat16() else "no")
    races = {  # the settings, the sizes of a batch, and the target tokens of a turn
        "small": (replace(SMALL, dropout=0.1, vocab_size=len(tokenizer)), [1024, 2048], 24_576),
        "base": (Settings(), [4096], 4096),
    }

    with join_process_group(precision, args.device, args.compile) as group:
        if args.count:  # with so few tokens, a CPU takes the update in one part, as a GPU takes a large one
            (batch,) = sorted_batches(pairs, *[25_000 if gpu else 512] * 2)
            return print(count_operations(our_loop(Settings(), group), batch))
        for shape in args.shapes:
            settings, sizes, tokens = (races[shape][0], [25_000], 200_000) if gpu else races[shape]
            batches = {size: sorted_batches(pairs, size, args.tokens or tokens) for size in sizes}
            steps = contenders(settings, group, tokenizer.backend_tokenizer)
            turns = {name: {n: over(batches[n], step) for n in sizes} for name, step in steps.items()}
            report(shape, "Target tokens/s", compare(turns, args.device, args.rounds))


if __name__ == "__main__":
    main()
