"""Change one thing, train, and compare with the baseline: here, normalise before each sub-layer, not after.

For example:
    python scripts/pre_norm.py --data bentrevett/multi30k --source en --target de --epochs 2 --output runs
"""

import argparse
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from vanilla_transformer import VanillaTransformerConfig, VanillaTransformerForConditionalGeneration, train
from vanilla_transformer.inference.evaluation import evaluate_models
from vanilla_transformer.layers import DecoderLayer, EncoderLayer


class PreNormEncoderLayer(EncoderLayer):
    """x + Dropout(Sublayer(LayerNorm(x)))"""

    final_norm: nn.Module

    def forward(self, x: Tensor, mask: Tensor | None, **kwargs: Any) -> Tensor:
        first, second = self.self_attention_norm, self.feed_forward_norm
        x = x + first.dropout(self.self_attention(first.norm(x), None, mask, **kwargs)[0])
        x = x + second.dropout(self.feed_forward(second.norm(x)))
        return self.final_norm(x)


class PreNormDecoderLayer(DecoderLayer):
    final_norm: nn.Module

    def forward(
        self, x: Tensor, memory: Tensor, mask: Tensor | None, memory_mask: Tensor | None, **kwargs: Any
    ) -> Tensor:
        first, second, third = self.self_attention_norm, self.cross_attention_norm, self.feed_forward_norm
        x = x + first.dropout(self.self_attention(first.norm(x), None, mask, **kwargs)[0])
        x = x + second.dropout(self.cross_attention(second.norm(x), memory, memory_mask, **kwargs)[0])
        x = x + third.dropout(self.feed_forward(third.norm(x)))
        return self.final_norm(x)


class PreNormModel(VanillaTransformerForConditionalGeneration):
    def __init__(self, config: VanillaTransformerConfig) -> None:
        super().__init__(config)
        for stack, kind in [
            (self.model.encoder, PreNormEncoderLayer),
            (self.model.decoder, PreNormDecoderLayer),
        ]:
            for layer in stack.layers:
                layer.__class__ = kind  # the layer keeps its weights, so both models start from the same
                is_last = layer is stack.layers[-1]
                layer.final_norm = nn.LayerNorm(config.d_model) if is_last else nn.Identity()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--output", type=Path, required=True, help="a folder for the runs")
    parser.add_argument("--source")
    parser.add_argument("--target")
    parser.add_argument("--preset", default="small")
    parser.add_argument("--epochs", type=float)
    parser.add_argument("--seeds", type=int, default=1, help="runs of each model")
    args = parser.parse_args(argv)
    same = {"source": args.source, "target": args.target, "preset": args.preset, "epochs": args.epochs}

    def runs(name: str, **change: Any) -> list[Any]:
        folders = [args.output / (f"{name}-{seed}" if seed else name) for seed in range(args.seeds)]
        return [train(args.data, folder, seed=seed, **same, **change) for seed, folder in enumerate(folders)]

    baselines, variants = runs("post-norm"), runs("pre-norm", model_class=PreNormModel)
    if variants[0].is_main:
        ours, theirs = ([run.translator for run in side] for side in (variants, baselines))
        result = evaluate_models(ours, args.data, "validation", baselines=theirs)
        print(f"Post-norm: {bleu(result['baseline'])}")
        print(f"Pre-norm: {bleu(result)}, p = {result['p_value']:.3f}")


def bleu(scores: dict[str, Any]) -> str:
    return f"BLEU {scores['bleu']:.2f}" + (f" (sd {scores['bleu_sd']:.2f})" if "runs" in scores else "")


if __name__ == "__main__":
    main()
