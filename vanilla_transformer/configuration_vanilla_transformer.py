"""The shape of a model. The defaults are the paper's base model."""

import shutil
from dataclasses import field
from pathlib import Path
from typing import Any

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig
from transformers.dynamic_module_utils import get_relative_import_files

MODELING = "modeling_vanilla_transformer"
ENCODER_CLASSES = {
    "AutoModel": "VanillaTransformerEncoderModel",
    "AutoModelForTextEncoding": "VanillaTransformerEncoderModel",
    "AutoModelForSequenceClassification": "VanillaTransformerForSequenceClassification",
}
TRANSLATION_CLASSES = {
    "AutoModel": "VanillaTransformerModel",
    "AutoModelForSeq2SeqLM": "VanillaTransformerForConditionalGeneration",
}
HEAD_WIDTHS = ("d_k", "d_v")
CHOICES = {"position_encoding": ("sinusoidal", "learned"), "activation": ("relu", "swish")}


@strict
class VanillaTransformerConfig(PreTrainedConfig):
    """Every row of Table 3 in "Attention Is All You Need" is a choice of these fields.

    Args:
        vocab_size: Tokens in the one vocabulary that both languages share.
        d_model: Width of the embeddings and of every sub-layer's output.
        d_ff: Inner width of the feed-forward networks.
        num_heads: Attention heads, the paper's h.
        d_k: Width of one head's queries and keys; `d_model / num_heads` by default.
        d_v: Width of one head's values; `d_model / num_heads` by default.
        encoder_layers: Depth of the encoder.
        decoder_layers: Depth of the decoder.
        dropout: Rate on the embeddings and on every sub-layer's output.
        label_smoothing: Share of each target's probability that the loss spreads over the vocabulary.
        position_encoding: "sinusoidal" or "learned".
        max_position_embeddings: Rows of a learned position table. Sinusoids have no such limit.
        layer_norm_eps: Added to the variance in layer normalisation.
        initializer_factor: Gain of the Xavier initialisation of the layers' matrices.
        activation: Of the feed-forward networks: "relu", or "swish" as in most OPUS-MT models.
        attention_bias: Whether attention's four projections have biases, as in OPUS-MT.
        output_bias: Whether the output projection has one, as in OPUS-MT.
        source_language: Code of the language that a trained model reads.
        target_language: Code of the language that it writes.
        directions: Each [source, target] of a model that has several.
        tagged_targets: The target languages whose sources start with a tag, such as `>>de<<`. By default
            all, if there are several.
        placeholders: Strings such as "⟦0⟧", each one token, that the model has learnt to copy to the right
            place in a translation.
        changed_code: Set on saving: the classes and functions that were not stock, with their digests.
        lineage: Set on saving: the models that the weights come from, with their licences and terms.
        derived: Each of `d_k` and `d_v` that was not chosen, with its value. It follows any change of
            `d_model` or `num_heads`.
    """

    model_type = "vanilla_transformer"
    _auto_class = "AutoConfig"  # saving copies this file
    keys_to_ignore_at_inference = ["cache", "past_key_values"]
    attribute_map = {
        "hidden_size": "d_model",
        "num_attention_heads": "num_heads",
        "num_hidden_layers": "encoder_layers",
    }

    vocab_size: int = 37000
    d_model: int = 512
    d_ff: int = 2048
    num_heads: int = 8
    d_k: int | None = None
    d_v: int | None = None
    encoder_layers: int = 6
    decoder_layers: int = 6
    dropout: float | int = 0.1
    label_smoothing: float | int = 0.1
    position_encoding: str = "sinusoidal"
    max_position_embeddings: int = 1024
    layer_norm_eps: float = 1e-5
    initializer_factor: float | int = 1.0
    activation: str = "relu"
    attention_bias: bool = False
    output_bias: bool = False
    source_language: str | None = None
    target_language: str | None = None
    directions: list[list[str]] | None = None
    tagged_targets: list[str] | None = None
    placeholders: list[str] = field(default_factory=list)
    changed_code: dict[str, str] | None = None
    lineage: list[dict[str, Any]] | None = None
    derived: dict[str, int | None] | None = None

    pad_token_id: int | None = 0
    bos_token_id: int | None = 2
    eos_token_id: int | list[int] | None = 3
    decoder_start_token_id: int | None = 2
    is_encoder_decoder: bool = True
    tie_word_embeddings: bool = True
    use_cache: bool = True

    def __post_init__(self, **kwargs: Any) -> None:
        kwargs.pop("transformers_weights", None)  # could name a pickle, despite `use_safetensors=True`
        kwargs.pop("vocabulary_digest", None)  # not kept, as the model may be saved with another tokenizer
        super().__post_init__(**kwargs)
        self.architectures = self.architectures or []  # AutoModel looks through it, and fails on None
        if self.derived is None and self.transformers_version:  # release 0.3 did not record `derived`
            self.derived = dict.fromkeys(HEAD_WIDTHS, self._head_width())
        widths, derived = vars(self), self.derived or {}
        self._derive([name for name in HEAD_WIDTHS if widths[name] in (None, derived.get(name))])
        self.check_shape()

    def __setattr__(self, name: str, value: Any) -> None:
        """`from_pretrained` and `update` change a finished config one field at a time."""
        super().__setattr__(name, value)
        name, derived = self.attribute_map.get(name, name), vars(self).get("derived")
        if derived is not None and name in ("d_model", "num_heads", *HEAD_WIDTHS):
            self._derive([x for x in HEAD_WIDTHS if (value is None if x == name else x in derived)])

    def _head_width(self) -> int | None:
        divides = self.num_heads > 0 and not self.d_model % self.num_heads
        return self.d_model // self.num_heads if divides else None

    def _derive(self, names: list[str]) -> None:
        self.derived = dict.fromkeys(names, self._head_width())
        vars(self).update(self.derived)

    @property
    def impossible_token_id(self) -> int | None:
        """`<pad>`, if it is the decoder's start token, as in OPUS-MT. The model gives it no probability.

        Those models were trained without that token, and many would score it above every real one.
        """
        is_start = self.pad_token_id == self.decoder_start_token_id != self.eos_token_id
        return self.pad_token_id if is_start else None

    def save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> None:
        """Save the model's code too, and say which class each Auto class should load from it."""
        stock = ENCODER_CLASSES | (TRANSLATION_CLASSES if self.is_encoder_decoder else {})
        auto_map = {auto: f"{MODELING}.{name}" for auto, name in stock.items()}
        for auto, reference in getattr(self, "auto_map", {}).items():
            module = reference.partition(".")[0]
            if module != MODELING and Path(save_directory, f"{module}.py").is_file():
                auto_map[auto] = reference  # a user's own class, whose file is there
        self.auto_map = auto_map
        code = Path(__file__).with_name(f"{MODELING}.py")
        if code.is_file() and not Path(save_directory).is_file():
            copy_code(code, Path(save_directory))
        super().save_pretrained(save_directory, *args, **kwargs)

    def check_shape(self) -> None:
        """Raise a `ValueError` that names the field, if no model can have this shape."""
        sizes = ("vocab_size", "d_model", "d_ff", "num_heads", "encoder_layers", "decoder_layers")
        for name in (*sizes, "d_k", "d_v", "max_position_embeddings", "layer_norm_eps"):
            if (value := getattr(self, name)) is None:
                raise ValueError(
                    f"d_model ({self.d_model}) is not a multiple of num_heads ({self.num_heads}): "
                    "change one of them, or give d_k and d_v."
                )
            if not value > 0:
                raise ValueError(f"{name} must be positive, not {value}.")
        for name in ("dropout", "label_smoothing"):
            if not 0 <= getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 0 and less than 1, not {getattr(self, name)}.")
        if any(len(direction) != 2 for direction in self.directions or []):
            raise ValueError("Each of directions must be [source, target].")
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
        if self.position_encoding == "sinusoidal" and self.d_model % 2:
            raise ValueError(f"d_model must be even, to hold sine and cosine pairs, not {self.d_model}.")


def copy_code(file: Path, folder: Path) -> None:
    """Copy a module, and all that it imports as `from .module import name`.

    It replaces the code of a model that was saved in the folder, but never a user's file of the same name.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if file.parent.resolve() == folder.resolve():
        return
    copies = {folder / path.name: path for path in [file, *map(Path, get_relative_import_files(file))]}
    if not all((folder / name).is_file() for name in ("config.json", f"{MODELING}.py")):
        for copy, path in copies.items():
            # The start of our own file is a copy that was interrupted, or that another process is making.
            if copy.exists() and not path.read_bytes().startswith(copy.read_bytes()):
                raise FileExistsError(f"Saving the model's code would replace {copy}. Choose another folder.")
    for copy, path in copies.items():
        shutil.copyfile(path, copy)
