"""What `Translator` and a bare `generate()` do with a trained model, unless they are told otherwise."""

from transformers import GenerationConfig, PreTrainedConfig

from ...data.directions import TAG
from ...tokenization_vanilla_transformer import VanillaTransformerTokenizer


def generation_config(
    config: PreTrainedConfig,
    tokenizer: VanillaTransformerTokenizer,
    beams: int,
    alpha: float,
    max_length: int,
) -> GenerationConfig:
    tags = sorted(index for token, index in tokenizer.get_vocab().items() if TAG.fullmatch(token))
    special = [tokenizer.pad_token_id, tokenizer.unk_token_id, tokenizer.bos_token_id]
    return GenerationConfig(
        num_beams=beams,
        length_penalty=alpha if beams > 1 else None,
        # Above 1, `generate()`'s own penalty would keep it looking for ever longer translations.
        early_stopping=True if beams > 1 and alpha > 1 else None,
        min_length=2,  # the start token and one more, so that no translation is empty
        max_length=max_length,
        suppress_tokens=[index for index in special if index is not None] + tags,
        pad_token_id=config.pad_token_id,
        bos_token_id=config.bos_token_id,
        eos_token_id=config.eos_token_id,
        decoder_start_token_id=config.decoder_start_token_id,
    )
