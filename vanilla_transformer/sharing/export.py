"""Writing a model for runtimes that do not know our code: stock Marian, CTranslate2 and ONNX."""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from safetensors import SafetensorError
from torch import Tensor
from transformers import MarianConfig, MarianMTModel, TokenizersBackend

from ..changes import changes
from ..errors import UserError
from ..inference.loading import load_model
from ..inference.marian import LANGUAGE_FIELDS, SHARED_FIELDS, marian_name, reordered, sines_first
from ..inference.model_files import is_export, needs_pytorch
from ..inference.provenance import lineage, trained_on
from ..inference.pytorch.generation import further_settings
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.console import no_progress_bars
from ..runtime.output import check_new_folder, new_folder
from ..tokenization_vanilla_transformer import SENTENCEPIECE, VanillaTransformerTokenizer
from .card import write_export_card
from .ctranslate2 import save_ctranslate2
from .equivalence import check_same_network, require, token_log_probabilities


def export(
    model: str | Path,
    to: Literal["marian", "ctranslate2", "onnx"],
    output: str | Path,
    quantization: str | None = None,
    *,
    revision: str | None = None,
    lexicon: Any = None,
    **reading: Any,
) -> None:
    """Write a folder or Hub id, with its tokenizer, to `output`, which must be new or empty.

    The export is run beside the model, and refused if it computes something else. `lexicon` is a corpus,
    as `train` takes it, from which to learn a shortlist. `reading` is how to read it, such as `encoding`.
    """
    output = Path(output)
    if to not in ("marian", "ctranslate2", "onnx"):
        raise UserError(f"A model can be exported to marian, ctranslate2 or onnx, not {to!r}.")
    if to == "onnx" and quantization == "int8":
        quantization = None  # an ONNX export always has both float32 and int8
    if quantization is not None and to != "ctranslate2":
        raise UserError(f"The {to} export cannot be quantised to {quantization}.")
    if lexicon is not None and to != "ctranslate2":
        raise UserError("Only the ctranslate2 export can have a `lexicon`.")
    if lexicon is None and (given := [x for x, value in reading.items() if value not in (None, "utf-8")]):
        raise UserError(f"`{given[0].replace('config', 'data_config')}` goes with `lexicon`.")
    if is_export(model, revision=revision):
        raise needs_pytorch(model, "exporting")
    check_new_folder(output)
    network, tokenizer = load_model(model, revision=revision)
    network.requires_grad_(False)
    if to != "marian":  # refuse the search settings that would be lost. Marian keeps them all.
        further_settings(network, (), f"The {to} export")
    learnt = None
    if lexicon is not None:
        from .lexicon import check_lexicon, learn_lexicon  # it imports `datasets`

        learnt = learn_lexicon(lexicon, tokenizer.backend_tokenizer, network.config, **reading)
    with _reporting(network, output), no_progress_bars(), new_folder(output) as draft:
        if to == "marian":
            save_marian(network, draft)
        elif to == "onnx":
            if not (find_spec("onnx") and find_spec("onnxruntime")):
                raise UserError('This export needs: pip install ".[onnx]" in the clone')
            from .onnx import save_onnx

            save_onnx(network, draft)
        else:
            save_ctranslate2(network, tokenizer, draft, quantization, learnt, trained_on(model, revision))
        if tokenizer.kind == SENTENCEPIECE:
            _save_marian_tokenizer(tokenizer, network.config, draft)
        else:
            _save_tokenizer(tokenizer, draft)
        write_export_card(draft, output, network.config, lineage(model, revision), to, quantization)
        if learnt:
            check_lexicon(draft, learnt.validation)


@contextmanager
def _reporting(model: Model, output: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot write to {output}: {error}") from error
    except (AttributeError, RuntimeError) as error:  # a part is missing, or has no counterpart
        if changed := changes(model):
            raise UserError(
                f"The export cannot express this model's {', '.join(changed)}: {error}"
            ) from error
        raise


def _save_marian_tokenizer(tokenizer: VanillaTransformerTokenizer, config: Any, folder: Path) -> None:
    """Write the files of `MarianTokenizer`, and `tokenizer.json` for runtimes without SentencePiece."""
    backend: Any = tokenizer.backend_tokenizer
    backend.save_sides(folder)
    (folder / "tokenizer.json").write_text(backend.imitation.to_str(), encoding="utf-8")
    settings = {"tokenizer_class": "MarianTokenizer", "model_max_length": tokenizer.model_max_length}
    settings |= {"source_lang": config.source_language, "target_lang": config.target_language}
    settings |= {"clean_up_tokenization_spaces": False}  # transformers.js would otherwise rewrite "Oui !"
    settings["additional_special_tokens"] = [*map(str, tokenizer.extra_special_tokens)]
    separate = backend.separate_tokens().items()
    settings["added_tokens_decoder"] = {i: {"content": x.content, "special": x.special} for i, x in separate}
    vocabulary = dict(sorted(tokenizer.get_vocab().items(), key=lambda item: item[1]))
    files = {"tokenizer_config.json": settings | tokenizer.special_tokens_map, "vocab.json": vocabulary}
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def _save_tokenizer(tokenizer: VanillaTransformerTokenizer, folder: Path) -> None:
    """Write the form that Transformers 4 reads too, since a runtime's environment may be older than ours."""
    settings = ("model_max_length", "model_input_names", "split_special_tokens", "extra_special_tokens")
    stock = TokenizersBackend(
        tokenizer_object=tokenizer.backend_tokenizer,
        clean_up_tokenization_spaces=False,
        **tokenizer.special_tokens_map,
        **{name: getattr(tokenizer, name) for name in settings},
    )
    try:
        stock.save_pretrained(folder)
    except Exception as error:  # `tokenizers` raises plain `Exception` for a full disk
        raise OSError(str(error)) from error
    path = folder / "tokenizer_config.json"
    config = json.loads(path.read_bytes()) | {"tokenizer_class": "PreTrainedTokenizerFast"}
    if extra := config.pop("extra_special_tokens", None):
        config["additional_special_tokens"] = extra
    path.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def save_marian(model: Model, folder: Path) -> None:
    marian = to_marian(model).eval()

    def log_probabilities(source: Tensor, target: Tensor) -> Tensor:
        shifted = marian.prepare_decoder_input_ids_from_labels(target)
        logits = marian(source, decoder_input_ids=shifted).logits
        return token_log_probabilities(logits, target, [model.config.impossible_token_id])

    check_same_network(model, "Marian", log_probabilities, banned=[])
    marian.save_pretrained(folder)


def to_marian(model: Model) -> MarianMTModel:
    """The same network, with its hidden dimensions in Marian's order."""
    config = model.config
    require(model, "Marian", position_encoding="sinusoidal", layer_norm_eps=1e-5, tie_word_embeddings=True)
    marian = MarianMTModel(
        MarianConfig(
            encoder_ffn_dim=config.d_ff,
            decoder_ffn_dim=config.d_ff,
            encoder_attention_heads=config.num_heads,
            decoder_attention_heads=config.num_heads,
            activation_function=config.activation,
            scale_embedding=True,
            forced_eos_token_id=None,
            **{name: getattr(config, name) for name in (*SHARED_FIELDS, *LANGUAGE_FIELDS, "placeholders")},
        )
    ).requires_grad_(False)  # the biases that our model may lack start at zero
    marian.config.lineage = model.lineage
    search = marian.generation_config = copy.deepcopy(model.generation_config)
    if config.impossible_token_id is not None:  # Marian bans it only after the softmax
        search.renormalize_logits = True
    if search.max_length:
        search.max_length = min(search.max_length, config.max_position_embeddings)

    theirs, order = marian.state_dict(), sines_first(config.d_model)
    for name, parameter in model.named_parameters():
        if marian_name(name) not in theirs:
            raise AttributeError(f"Marian has no {name}")
        theirs[marian_name(name)].copy_(reordered(name, parameter.data, order))
    return marian
