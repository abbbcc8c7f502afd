"""Decoding speed, text to text at beam 4, beside Marian's generate() and CTranslate2 with the same weights.

On a GPU, CTranslate2 is left out. For example:
    python scripts/benchmarks/decoding.py --model runs/multi30k --data bentrevett/multi30k
"""

import logging
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from timing import Result, argument_parser, compare, report
from torch.nn.attention import sdpa_kernel

from vanilla_transformer import (
    Translator,
    VanillaTransformerConfig,
    VanillaTransformerForConditionalGeneration,
)
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.directions import choose_direction, model_input
from vanilla_transformer.inference.loading import load_model
from vanilla_transformer.inference.metrics import score
from vanilla_transformer.runtime.devices import ATTENTION_KERNELS
from vanilla_transformer.sharing.export import export, to_marian

Translate = Callable[[list[str], int], list[str]]  # sentences and a batch size
OURS, MARIAN, BY_DEFAULT = "Translator", "Marian `generate()`", "`translate`"
OPUS_MT = {"vocab_size": 58_101, "activation": "swish", "attention_bias": True, "output_bias": True}
# A child's peak memory counts its parent's, so a small process stands between.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def contenders(
    folder: str,
    device: str,
    scratch: Path | None = None,
    latency: bool = False,
    extra_length: int = 50,
    target: str | None = None,
) -> dict[str, Translate]:
    """On a CPU, CTranslate2 takes part if there is a `scratch` folder to export to."""
    model, tokenizer = load_model(folder)
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    marian = to_marian(model).to(device, dtype).eval()
    model.to(device, dtype)

    translator = Translator(model, tokenizer, extra_length=extra_length)
    direction = choose_direction(model.config, None, target)

    def tagged(texts: list[str]) -> list[str]:
        return [model_input(model.config, text, direction) for text in texts]

    def ours(texts: list[str], size: int) -> list[str]:
        translator.batch_size = size
        return translator.translate(texts, target=target, beams=4, split_sentences=False)

    def generate(texts: list[str], size: int) -> list[str]:
        texts = tagged(texts)
        lengths = [len(ids) for ids in tokenizer(texts).input_ids]
        order, found = sorted(range(len(texts)), key=lengths.__getitem__), {}
        for start in range(0, len(order), size):
            batch = order[start : start + size]
            inputs = tokenizer([texts[i] for i in batch], padding=True, return_tensors="pt").to(device)
            longest = inputs.input_ids.shape[1] + extra_length
            with sdpa_kernel(ATTENTION_KERNELS):
                output = marian.generate(**inputs, num_beams=4, max_new_tokens=longest, max_length=None)
            found |= dict(zip(batch, tokenizer.batch_decode(output, skip_special_tokens=True), strict=True))
        return [found[i] for i in range(len(texts))]

    def with_ctranslate2(engine: Any, texts: list[str], size: int) -> list[str]:
        tokens = [encoding.tokens for encoding in tokenizer(tagged(texts)).encodings]
        search = {"beam_size": 4, "length_penalty": model.generation_config.length_penalty or 0.6}
        longest = max(map(len, tokens)) + extra_length
        results = engine.translate_batch(tokens, max_batch_size=size, max_decoding_length=longest, **search)
        return [tokenizer.convert_tokens_to_string(result.hypotheses[0]) for result in results]

    found = {OURS: ours, MARIAN: generate}
    if device == "cpu" and scratch:
        import ctranslate2

        cores, path = torch.get_num_threads(), Path(tempfile.mkdtemp(dir=scratch))
        export(folder, "ctranslate2", path)
        threads = {"inter_threads": 1 if latency else cores, "intra_threads": cores if latency else 1}
        for kind in ("float32", "int8"):
            engine = ctranslate2.Translator(str(path), compute_type=kind, **threads)
            found[f"CTranslate2, {kind}"] = partial(with_ctranslate2, engine)
        torch.set_num_threads(cores)  # CTranslate2 changes the process's setting
    return found


def by_default(folder: str, device: str, target: str) -> Translate:
    """`translate` as users call it: it splits sentences, protects spans and has its own batch size."""
    translator = Translator.from_pretrained(folder, device=device)
    return lambda texts, _: translator.translate(texts, target=target)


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


def race(
    racers: dict[str, Translate], sentences: list[str], sizes: list[int], device: str, rounds: int
) -> dict[str, Result]:
    turns = {
        name: {
            size: lambda f=translate, size=size: len(f(sentences, size))
            for size in sizes[: 1 if name.startswith(BY_DEFAULT) else None]
        }
        for name, translate in racers.items()
    }
    return compare(turns, device, rounds)


def save_untrained(config: VanillaTransformerConfig, like: str, folder: str) -> None:
    """With the search settings of the model `like`, and its vocabulary, filled up to the config's size.

    Untrained weights never end a sentence, so on sources of one length all contenders do the same work.
    """
    trained, tokenizer = load_model(like)
    tokenizer.add_tokens([f"<{i}>" for i in range(len(tokenizer), config.vocab_size)])
    config.vocab_size = len(tokenizer)
    model = VanillaTransformerForConditionalGeneration(config)
    model.generation_config = trained.generation_config
    for part in (model, tokenizer):
        part.save_pretrained(folder)


def forty_tokens_each(model: str, texts: list[str], count: int) -> list[str]:
    """Sources of one length, made by joining texts."""
    tokenizer = load_model(model)[1]
    return [tokenizer.decode(tokenizer(" ".join(texts[i : i + 9])).input_ids[:39]) for i in range(count)]


def main(argv: list[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--export", help="its int8 export with a lexicon (default: one is made from --data)")
    parser.add_argument("--sentences", type=int, help="how many of the split's (default: all)")
    parser.add_argument("--split", help="default: test, or else validation")
    parts = ["corpus", "latency", "base", "opus", "growth", "start"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = parser.parse_args(argv)
    gpu = args.device == "cuda"
    pairs = load_corpus(args.data, args.source, args.target).evaluation_split(args.split)[1]
    texts, references = (list(pairs[side])[: args.sentences] for side in ("source", "target"))
    scratch = tempfile.TemporaryDirectory()

    def show(title: str, racers: dict[str, Translate], sentences: list[str], sizes: list[int]) -> None:
        report(title, "Sentences/s", race(racers, sentences, sizes, args.device, args.rounds))

    for_exports = Path(scratch.name) if "corpus" in args.parts else None
    racers = contenders(args.model, args.device, for_exports, target=args.target)
    defaults = {f"{BY_DEFAULT}, PyTorch": by_default(args.model, args.device, args.target)}
    exported = args.export or f"{scratch.name}/with-lexicon"
    if not gpu and {"corpus", "latency", "start"} & {*args.parts}:
        if not args.export:
            export(args.model, "ctranslate2", exported, "int8", lexicon=args.data)
        defaults[f"{BY_DEFAULT}, int8 export with a lexicon"] = by_default(exported, "cpu", args.target)
    logging.disable(logging.WARNING)
    if "corpus" in args.parts:
        racers |= defaults
        show(f"{len(texts):,} sentences", racers, texts, [256, 1024] if gpu else [32, 128])
        for name, translate in racers.items():
            bleu = score(translate(texts, 256 if gpu else 64), references, args.target)["bleu"]
            print(f"BLEU, {name}: {bleu:.2f}")
    if "latency" in args.parts:
        alone = contenders(args.model, args.device, Path(scratch.name), latency=True, target=args.target)
        alone |= defaults
        one_by_one = {name: lambda ts, _, f=f: [f([t], 1) for t in ts] for name, f in alone.items()}
        show("One sentence at a time", one_by_one, texts[:30], [1])
    if "base" in args.parts:
        save_untrained(VanillaTransformerConfig(), args.model, folder := f"{scratch.name}/base")
        long = forty_tokens_each(args.model, texts, 128 if gpu else 16)
        racing = contenders(folder, args.device, Path(scratch.name))
        show("base, 40 tokens in and 90 out", racing, long, [128 if gpu else 8])
    if "opus" in args.parts:  # the shape of opus-mt-en-de
        save_untrained(VanillaTransformerConfig(**OPUS_MT), args.model, folder := f"{scratch.name}/opus")
        racing = contenders(folder, args.device, extra_length=0)
        if not gpu:
            export(folder, "ctranslate2", f"{folder}-int8", "int8")
            translate = Translator.from_pretrained(f"{folder}-int8", extra_length=0).translate
            racing["Translator, int8 export"] = lambda texts, _: translate(texts, split_sentences=False)
        sentences = forty_tokens_each(args.model, texts, 256 if gpu else 32)
        show("OPUS-MT's shape, 40 tokens in and 40 out", racing, sentences, [len(sentences)])
    if "growth" in args.parts:
        turns = {f"{n * len(texts):,}": {128: lambda n=n: len(racers[OURS](texts * n, 128))} for n in (1, 4)}
        report("Translator, by the number of sentences", "Sentences/s", compare(turns, args.device, 1))
    if "start" in args.parts:
        models = {"PyTorch": args.model} | ({} if gpu else {"export": exported})
        time_starts(models, args.target, texts[0], args.rounds)


if __name__ == "__main__":
    main()
