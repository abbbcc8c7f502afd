"""Decoding speed, text to text at beam 4, beside Marian's generate() and CTranslate2 with the same weights.

On a GPU, CTranslate2 and int8 are left out. For example:
    python scripts/benchmarks/decoding.py --model runs/multi30k --data bentrevett/multi30k --widen
"""

import logging
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from operator import eq
from pathlib import Path
from typing import Any
from unittest import mock

import stock_ctranslate2
import torch
from opus_shape import OPUS_MT, save, save_untrained, widened
from timing import Result, argument_parser, compare, report
from torch.nn.attention import sdpa_kernel

from vanilla_transformer import VanillaTransformerConfig
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.directions import choose_direction, model_input
from vanilla_transformer.inference.loading import load_model
from vanilla_transformer.inference.metrics import score
from vanilla_transformer.inference.pytorch import search
from vanilla_transformer.inference.translator import BareTranslator
from vanilla_transformer.runtime.devices import ATTENTION_KERNELS
from vanilla_transformer.sharing.export import export, to_marian

Translate = Callable[[list[str], int], list[str]]  # sentences, and a batch size that only a peer obeys
OURS, MARIAN, PEER = "Translator", "Marian `generate()`", "CTranslate2"
PARTS = ["corpus", "latency", "agreement", "interfaces", "random", "start"]
# A child's peak memory counts its parent's, so a small process stands between.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def opened(folder: str, device: str, **options: Any) -> BareTranslator:
    """With its weights in memory, so that reading them does not count towards its peak."""
    translator = BareTranslator.from_pretrained(folder, device=device, **options)
    for weight in translator.model.parameters():
        weight.sum()
    return translator


def whole_lines(translator: BareTranslator, target: str | None) -> Translate:
    return lambda texts, _: translator.translate_whole(texts, target=target, beams=4)


def with_generate(
    model: Any, tokenizer: Any, texts: list[str], size: int, extra_length: int = 50
) -> list[str]:
    lengths = [len(ids) for ids in tokenizer(texts).input_ids]
    order, found = sorted(range(len(texts)), key=lengths.__getitem__), {}
    for start in range(0, len(order), size):
        batch = order[start : start + size]
        inputs = tokenizer([texts[i] for i in batch], padding=True, return_tensors="pt").to(model.device)
        longest = inputs.input_ids.shape[1] + extra_length
        with sdpa_kernel(ATTENTION_KERNELS):
            output = model.generate(**inputs, num_beams=4, max_new_tokens=longest, max_length=None)
        found |= dict(zip(batch, tokenizer.batch_decode(output, skip_special_tokens=True), strict=True))
    return [found[i] for i in range(len(texts))]


def tagged(config: Any, target: str | None, texts: list[str]) -> list[str]:
    direction = choose_direction(config, None, target)
    return [model_input(config, text, direction) for text in texts]


def contenders(
    folder: str,
    device: str,
    exported: str | None = None,
    lone: bool = False,
    extra_length: int = 50,
    target: str | None = None,
) -> dict[str, Translate]:
    """Each gets whole lines. On a CPU, our other types and CTranslate2 take part if it is `exported`."""
    ours = opened(folder, device, dtype="bfloat16" if device == "cuda" else None, extra_length=extra_length)
    found, tag = {OURS: whole_lines(ours, target)}, partial(tagged, ours.model.config, target)
    if exported:
        for dtype in ("int8", "bfloat16"):
            other = opened(folder, device, dtype=dtype, extra_length=extra_length)
            found[f"{OURS}, {dtype}"] = whole_lines(other, target)
        cores, alpha = torch.get_num_threads(), ours.model.generation_config.length_penalty or 0.6
        options = {"beam_size": 4, "length_penalty": alpha, "extra_length": extra_length}
        for kind in ("float32", "int8"):
            for inter, intra in [(1, 1), (1, cores)] if lone else [(cores, 1)]:
                peer = stock_ctranslate2.start(
                    exported, compute_type=kind, inter_threads=inter, intra_threads=intra
                )
                name = f"{PEER}, {kind}, {inter} × {intra} threads"
                found[name] = lambda texts, size, peer=peer: peer(tag(texts), max_batch_size=size, **options)
    if ours.model.config.position_encoding == "sinusoidal":
        marian = to_marian(load_model(folder)[0]).to(device, ours.model.dtype).eval()
        found[MARIAN] = lambda texts, size: with_generate(
            marian, ours.tokenizer, tag(texts), size, extra_length
        )
    return found


def race(
    racers: dict[str, Translate], sentences: list[str], sizes: list[int], device: str, rounds: int
) -> dict[str, Result]:
    """A peer runs at each of the batch `sizes`, and ours at its default, which is shown as 0."""
    turns = {
        name: {
            size: lambda f=translate, size=size: len(f(sentences, size))
            for size in (sizes if name.startswith((PEER, MARIAN)) else [0])
        }
        for name, translate in racers.items()
    }
    return compare(turns, device, rounds)


def print_agreement(folder: str, device: str, target: str, texts: list[str], references: list[str]) -> None:
    """Against plain float32: the model's own `forward`, with no beam dropped."""
    with mock.patch.object(search, "MARGIN", math.inf):
        plain = whole_lines(opened(folder, device, attn_implementation="eager"), target)(texts, 0)
    print("\n| | BLEU | Lines as in plain float32 | Lines the same alone |\n|---|---|---|---|")
    print(f"| Plain | {score(plain, references, target)['bleu']:.2f} | | |")
    for dtype in ("float32", "bfloat16", "int8" if device == "cpu" else "float16"):
        translate = whole_lines(opened(folder, device, dtype=dtype), target)
        found, alone = translate(texts, 0), [translate([text], 0)[0] for text in texts[:100]]
        same = f"{sum(map(eq, found, plain)) / len(texts):.1%} | {sum(map(eq, found, alone))} of {len(alone)}"
        print(f"| {dtype} | {score(found, references, target)['bleu']:.2f} | {same} |", flush=True)


def time_interfaces(folder: str, args: Any, texts: list[str], references: list[str], scratch: Path) -> None:
    """Each way to use a model, on one sentence and on all. The memory has a near match for every sentence."""
    from vanilla_transformer import Memory, Translator  # check_gpu.py runs without their libraries

    ours = Translator.from_pretrained(folder, device=args.device)
    way = {"source": args.source, "target": args.target}
    memory = Memory([(f"{x} Yes.", f"{y} Ja.") for x, y in zip(texts, references, strict=True)], **way)

    def document(count: int) -> None:
        (scratch / "in.md").write_text("\n\n".join(texts[:count]), encoding="utf-8")
        ours.translate_file(scratch / "in.md", scratch / "out.md", overwrite=True, **way)

    uses: dict[str, Callable[[int], Any]] = {
        "`translate`": lambda n: ours.translate(texts[:n], **way),
        "`evaluate`": lambda n: ours.evaluate([*zip(texts[:n], references, strict=False)], **way),
        "`n_best`, 4": lambda n: ours.n_best(texts[:n], 4, **way),
        "`score`": lambda n: ours.score(texts[:n], references[:n], **way),
        "A Markdown document": document,
        "`translate` with a memory": lambda n: ours.translate(texts[:n], memory=memory, **way),
        "`generate()`": lambda n: with_generate(
            ours.model, ours.tokenizer, tagged(ours.model.config, args.target, texts[:n]), 32
        ),
    }
    print(f"\n| | One sentence, ms | {len(texts):,} sentences, a second |\n|---|---|---|")
    for name, use in uses.items():
        turns = {str(n): {0: lambda n=n, use=use: (use(n), n)[1]} for n in (1, len(texts))}
        one, many = compare(turns, args.device, args.rounds).values()
        print(f"| {name} | {1000 / one.speed:,.0f} | {many.speed:,.0f} |", flush=True)


def time_starts(models: dict[str, str], target: str, text: str, rounds: int) -> None:
    ours = [sys.executable, "-m", "vanilla_transformer"]
    commands = {"Importing MarianMTModel": [sys.executable, "-c", "from transformers import MarianMTModel"]}
    commands |= {
        f"`translate`, {name}": [*ours, "translate", "--model", x, "--target", target, text]
        for name, x in models.items()
    }
    commands |= {flag: [*ours, flag] for flag in ("--help", "--version", "--mistyped")}
    print("\nFrom a cold process\n\n| | Seconds | Peak MB |\n|---|---|---|")

    def start(command: list[str]) -> int:
        status = subprocess.run(command, capture_output=True).returncode
        assert status == (2 if "--mistyped" in command else 0), command
        return 1

    turns = {name: {1: partial(start, command)} for name, command in commands.items()}
    for name, result in compare(turns, "cpu", rounds).items():
        memory = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, *commands[name]])
        print(f"| {name} | {1 / result.speed:.2f} | {float(memory):.0f} |")


def forty_tokens_each(model: str, texts: list[str], count: int) -> list[str]:
    """Sources of one length, made by joining texts."""
    tokenizer = load_model(model)[1]
    return [tokenizer.decode(tokenizer(" ".join(texts[i : i + 9])).input_ids[:39]) for i in range(count)]


def main(argv: list[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--widen", action="store_true", help="give it OPUS-MT's shape, and the same function")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save the models that are made here")
    parser.add_argument("--sentences", type=int, help="how many of the split's (default: all)")
    parser.add_argument("--split", help="default: test, or else validation")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args(argv)
    gpu, temporary = args.device == "cuda", tempfile.TemporaryDirectory()
    scratch, folder = args.keep or Path(temporary.name), args.model
    pairs = load_corpus(args.data, args.source, args.target).evaluation_split(args.split)[1]
    texts, references = (list(pairs[side])[: args.sentences] for side in ("source", "target"))
    logging.disable(logging.WARNING)
    if args.widen:
        save(widened(load_model(args.model)[0]), args.model, folder := str(scratch / "wide"))

    def exported(model: str, name: str, *quantization: str, **options: Any) -> str | None:
        if not gpu and not (scratch / name).exists():
            export(model, "ctranslate2", scratch / name, *quantization, **options)
        return None if gpu else str(scratch / name)

    def with_lexicon() -> dict[str, Translate]:
        path = exported(folder, "lexicon", "int8", lexicon=args.data)
        return (
            {"An int8 export with a lexicon": whole_lines(BareTranslator.from_pretrained(path), args.target)}
            if path
            else {}
        )

    def show(title: str, racers: dict[str, Translate], sentences: list[str], sizes: list[int]) -> None:
        report(title, "Sentences/s", race(racers, sentences, sizes, args.device, args.rounds))

    if "corpus" in args.parts:
        racers = (
            contenders(folder, args.device, exported(folder, "stock"), target=args.target) | with_lexicon()
        )
        show(f"{len(texts):,} sentences", racers, texts, [256, 1024] if gpu else [16, 32, 64])
    if "latency" in args.parts:
        racers = contenders(folder, args.device, exported(folder, "stock"), lone=True, target=args.target)
        alone = {
            name: lambda ts, _, f=f: [f([t], 1) for t in ts] for name, f in (racers | with_lexicon()).items()
        }
        show("One sentence at a time", alone, texts[:20], [1])
    if "agreement" in args.parts:
        print_agreement(folder, args.device, args.target, texts, references)
    if "interfaces" in args.parts:
        time_interfaces(folder, args, texts, references, Path(temporary.name))
    if "random" in args.parts:
        save_untrained(VanillaTransformerConfig(**OPUS_MT), args.model, random := str(scratch / "random"))
        racers = contenders(random, args.device, exported(random, "random-stock"), extra_length=0)
        sentences = forty_tokens_each(args.model, texts, 256 if gpu else 64)
        show("Random weights, 40 tokens in and 40 out", racers, sentences, [256] if gpu else [16, 32])
    if "start" in args.parts:
        models = {"PyTorch": folder} | ({} if gpu else {"export": exported(folder, "int8", "int8")})
        time_starts(models, args.target, texts[0], args.rounds)


if __name__ == "__main__":
    main()
