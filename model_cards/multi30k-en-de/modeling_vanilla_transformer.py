"""The encoder and decoder stacks, and the Hugging Face models made of them. Read `layers.py` first."""

import copy
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import GenerationMixin
from transformers import initialization as init
from transformers.cache_utils import DynamicCache, EncoderDecoderCache
from transformers.loss.loss_utils import ForSequenceClassificationLoss
from transformers.masking_utils import create_bidirectional_mask, create_causal_mask
from transformers.modeling_outputs import (
    BaseModelOutput,
    BaseModelOutputWithPastAndCrossAttentions,
    Seq2SeqLMOutput,
    Seq2SeqModelOutput,
    SequenceClassifierOutput,
)
from transformers.utils.generic import can_return_tuple
from transformers.utils.output_capturing import OutputRecorder, capture_outputs

from .configuration_vanilla_transformer import VanillaTransformerConfig
from .layers import DecoderLayer, EncoderLayer, MultiHeadAttention, PositionalEncoding
from .saving import SavesItsCode

if __package__ == "vanilla_transformer":  # not a copy beside the weights: users' subclasses are handled too
    SavesItsCode = import_module(".saving_variants", __package__).SavesVariants  # type: ignore[misc]  # noqa: F811

# Transformers renamed `past_key_values` to `cache` within the range we support. `forward` takes both.
CACHE = "cache" if "cache" in Seq2SeqLMOutput.__dataclass_fields__ else "past_key_values"
IGNORED = -100  # the label of padding
# The logit of a token that has no probability. Trainer's label smoothing averages it in, so it is no lower.
IMPOSSIBLE = -100.0


class VanillaTransformerPreTrainedModel(SavesItsCode):
    """Initialisation, and what Transformers may do with every class here."""

    config: VanillaTransformerConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = True
    _can_compile_fullgraph = True
    _no_split_modules = ["EncoderLayer", "DecoderLayer"]

    def __init__(self, config: VanillaTransformerConfig) -> None:
        config.check_shape()  # `from_pretrained` changes fields after the config has checked itself
        super().__init__(config)

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear):
            init.xavier_uniform_(module.weight, gain=self.config.initializer_factor)
            if module.bias is not None:
                init.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            # Tokens get unit variance, once multiplied by √d_model. Learned positions get the sinusoids'.
            positions = getattr(self.positional_encoding, "table", None) if isinstance(self, Stack) else None
            init.normal_(module.weight, std=0.5**0.5 if module is positions else self.config.d_model**-0.5)
        else:
            super()._init_weights(module)


class Stack(VanillaTransformerPreTrainedModel):
    """What the encoder and the decoder have in common: tokens and their positions go in."""

    def __init__(self, config: VanillaTransformerConfig, layers: list[nn.Module]) -> None:
        super().__init__(config)
        self.embed_tokens: nn.Module = nn.Embedding(config.vocab_size, config.d_model)
        self.positional_encoding = PositionalEncoding(config)
        self.layers = nn.ModuleList(layers)
        self.post_init()

    def embed(
        self, ids: Tensor | None, embeddings: Tensor | None, positions: Tensor | None, start: int = 0
    ) -> Tensor:
        if (ids is None) == (embeddings is None):
            raise ValueError(f"{type(self).__name__} needs exactly one of token ids and their embeddings.")
        x = self.embed_tokens(ids) if embeddings is None else embeddings  # [batch, length, d_model]
        if positions is None:
            limit = self.config.max_position_embeddings
            if self.config.position_encoding == "learned" and start + x.shape[1] > limit:
                raise ValueError(f"{start + x.shape[1]} tokens exceed max_position_embeddings ({limit}).")
            positions = torch.arange(x.shape[1], device=x.device) + start
        return self.positional_encoding(x, positions)


class VanillaTransformerEncoder(Stack):
    """The left half of the paper's Figure 1."""

    _can_record_outputs = {"hidden_states": EncoderLayer, "attentions": OutputRecorder(MultiHeadAttention, 1)}

    def __init__(self, config: VanillaTransformerConfig) -> None:
        super().__init__(config, [EncoderLayer(config) for _ in range(config.encoder_layers)])

    @capture_outputs
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> BaseModelOutput:
        need_weights = kwargs.get("output_attentions", self.config.output_attentions)
        x = self.embed(input_ids, inputs_embeds, None)
        mask = create_bidirectional_mask(self.config, x, attention_mask)
        for layer in self.layers:
            x = layer(x, mask, need_weights=need_weights)
        return BaseModelOutput(last_hidden_state=x)


class VanillaTransformerDecoder(Stack):
    """The right half of Figure 1, up to the output projection."""

    _can_record_outputs = {
        "hidden_states": DecoderLayer,
        "attentions": OutputRecorder(MultiHeadAttention, 1, layer_name="self_attention"),
        "cross_attentions": OutputRecorder(MultiHeadAttention, 1, layer_name="cross_attention"),
    }

    def __init__(self, config: VanillaTransformerConfig) -> None:
        super().__init__(config, [DecoderLayer(config, index) for index in range(config.decoder_layers)])

    @capture_outputs
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        encoder_hidden_states: Tensor | None = None,
        encoder_attention_mask: Tensor | None = None,
        cache: EncoderDecoderCache | None = None,
        inputs_embeds: Tensor | None = None,
        position_ids: Tensor | None = None,
        **kwargs: Any,
    ) -> BaseModelOutputWithPastAndCrossAttentions:
        need_weights = kwargs.get("output_attentions", self.config.output_attentions)
        memory = encoder_hidden_states
        past = None if cache is None else cache.self_attention_cache
        x = self.embed(input_ids, inputs_embeds, position_ids, 0 if past is None else past.get_seq_length())
        mask = create_causal_mask(self.config, x, attention_mask, past)
        memory_mask = create_bidirectional_mask(self.config, x, encoder_attention_mask, memory)
        for layer in self.layers:
            x = layer(x, memory, mask, memory_mask, cache=cache, need_weights=need_weights)
        return BaseModelOutputWithPastAndCrossAttentions(x, **{CACHE: cache})  # type: ignore[arg-type]


class VanillaTransformerModel(VanillaTransformerPreTrainedModel):
    """The encoder and the decoder, with one embedding matrix and no head.

    `inputs_embeds` stands for the embedding lookup: the model scales it by √d_model and adds positions.
    """

    _tied_weights_keys = {"decoder.embed_tokens.weight": "encoder.embed_tokens.weight"}

    def __init__(self, config: VanillaTransformerConfig) -> None:
        super().__init__(config)
        self.encoder = VanillaTransformerEncoder(config)
        self.decoder = VanillaTransformerDecoder(config)
        self.post_init()

    def get_input_embeddings(self) -> nn.Module:
        return self.encoder.embed_tokens

    def set_input_embeddings(self, value: nn.Module) -> None:
        self.encoder.embed_tokens = self.decoder.embed_tokens = value

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: BaseModelOutput | tuple | None = None,
        cache: EncoderDecoderCache | None = None,
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
        use_cache: bool | None = None,
        past_key_values: EncoderDecoderCache | None = None,
        **kwargs: Any,
    ) -> Seq2SeqModelOutput:
        if decoder_input_ids is None and decoder_inputs_embeds is None:
            raise ValueError(
                "The decoder has no input: give decoder_input_ids. For the vectors of a text alone, as in "
                "feature extraction, load VanillaTransformerEncoderModel (AutoModelForTextEncoding)."
            )
        kwargs["return_dict"] = True
        if encoder_outputs is None:
            encoder_outputs = self.encoder(input_ids, attention_mask, inputs_embeds, **kwargs)
        encoded = BaseModelOutput(*encoder_outputs) if isinstance(encoder_outputs, tuple) else encoder_outputs
        cache = past_key_values if cache is None else cache
        if use_cache is None:
            use_cache = self.config.use_cache and not self.training
        if self.training and any(layer.gradient_checkpointing for layer in self.decoder.layers):
            cache = None  # a layer that runs twice would write to it twice
        elif use_cache and cache is None:
            cache = EncoderDecoderCache(DynamicCache(config=self.config), DynamicCache(config=self.config))
        decoded = self.decoder(
            decoder_input_ids,
            decoder_attention_mask,
            encoded.last_hidden_state,
            attention_mask,
            cache,
            decoder_inputs_embeds,
            **kwargs,
        )
        return Seq2SeqModelOutput(
            last_hidden_state=decoded.last_hidden_state,
            decoder_hidden_states=decoded.hidden_states,
            decoder_attentions=decoded.attentions,
            cross_attentions=decoded.cross_attentions,
            encoder_last_hidden_state=encoded.last_hidden_state,
            encoder_hidden_states=encoded.hidden_states,
            encoder_attentions=encoded.attentions,
            **{CACHE: cache},
        )


class VanillaTransformerForConditionalGeneration(VanillaTransformerPreTrainedModel, GenerationMixin):
    """The whole of Figure 1: the embedding matrix also projects the decoder's output onto the vocabulary.

    With `labels`, the loss is the cross-entropy for each token. In training mode only, it is smoothed.
    """

    _tied_weights_keys = {"lm_head.weight": "model.encoder.embed_tokens.weight"}

    def __init__(self, config: VanillaTransformerConfig) -> None:
        super().__init__(config)
        self.model = VanillaTransformerModel(config)
        self.lm_head = nn.Linear(config.d_model, config.vocab_size, bias=config.output_bias)
        self.post_init()

    def prepare_decoder_input_ids_from_labels(self, labels: Tensor) -> Tensor:
        """Figure 1's "outputs (shifted right)"."""
        shifted = F.pad(labels[:, :-1], (1, 0), value=self.config.decoder_start_token_id)
        return shifted.masked_fill(shifted == IGNORED, self.config.pad_token_id or 0)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: BaseModelOutput | tuple | None = None,
        cache: EncoderDecoderCache | None = None,
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        past_key_values: EncoderDecoderCache | None = None,
        **kwargs: Any,
    ) -> Seq2SeqLMOutput:
        tokens = kwargs.pop("num_items_in_batch", None)  # Trainer's count over a whole accumulated update
        if labels is not None:
            use_cache = bool(use_cache)
            if decoder_input_ids is None and decoder_inputs_embeds is None:
                decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)
        outputs = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            decoder_input_ids=decoder_input_ids,
            decoder_attention_mask=decoder_attention_mask,
            encoder_outputs=encoder_outputs,
            cache=past_key_values if cache is None else cache,
            inputs_embeds=inputs_embeds,
            decoder_inputs_embeds=decoder_inputs_embeds,
            use_cache=use_cache,
            return_dict=True,
            **kwargs,
        )
        logits = self.lm_head(outputs.last_hidden_state)  # [batch, length, vocabulary]
        if (impossible := self.config.impossible_token_id) is not None:
            logits[..., impossible] = IMPOSSIBLE
        loss = None
        if labels is not None:
            precision = torch.promote_types(logits.dtype, torch.float32)
            log_p = logits.flatten(0, 1).log_softmax(-1, dtype=precision)
            labels = labels.flatten().to(logits.device)
            if impossible is not None:  # labels that were padded by the tokenizer
                labels = labels.masked_fill(labels == impossible, IGNORED)
            smoothing = self.config.label_smoothing if self.training else 0.0
            loss = smoothed_cross_entropy(log_p, labels, smoothing, impossible).sum()
            loss = loss / ((labels != IGNORED).sum().clamp(min=1) if tokens is None else tokens)
        rest = {name: value for name, value in outputs.items() if name != "last_hidden_state"}
        return Seq2SeqLMOutput(loss=loss, logits=logits, **rest)


def smoothed_cross_entropy(log_p: Tensor, labels: Tensor, smoothing: float, impossible: int | None) -> Tensor:
    """Section 5.4: each token's loss, with `smoothing` of its target spread over all the possible tokens."""
    losses = F.nll_loss(log_p, labels, reduction="none")  # log_p is [tokens, vocabulary]
    if not smoothing:
        return losses
    total, count = log_p.sum(-1), log_p.shape[-1]
    if impossible is not None:
        total, count = total - log_p[:, impossible], count - 1
    return (1 - smoothing) * losses - smoothing * (total / count).masked_fill(labels == IGNORED, 0)


class VanillaTransformerEncoderModel(VanillaTransformerPreTrainedModel):
    """The encoder alone. It also loads from a translation checkpoint."""

    _keys_to_ignore_on_load_unexpected = [r"decoder\.", r"lm_head\."]

    def __init__(self, config: VanillaTransformerConfig) -> None:
        config = copy.deepcopy(config)
        config.is_encoder_decoder = False
        super().__init__(config)
        self.encoder = VanillaTransformerEncoder(config)
        self.post_init()

    def get_input_embeddings(self) -> nn.Module:
        return self.encoder.embed_tokens

    def set_input_embeddings(self, value: nn.Module) -> None:
        self.encoder.embed_tokens = value

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> BaseModelOutput:
        return self.encoder(input_ids, attention_mask, inputs_embeds, **kwargs)


class VanillaTransformerForSequenceClassification(VanillaTransformerPreTrainedModel):
    """A linear classifier on the mean of the encoder's output vectors."""

    _keys_to_ignore_on_load_unexpected = VanillaTransformerEncoderModel._keys_to_ignore_on_load_unexpected
    accepts_loss_kwargs = False  # the loss is a mean, so Trainer divides it by the accumulation steps

    def __init__(self, config: VanillaTransformerConfig) -> None:
        model = VanillaTransformerEncoderModel(config)
        super().__init__(model.config)
        self.model = model
        self.classifier = nn.Linear(config.d_model, config.num_labels or 1)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        **kwargs: Any,
    ) -> SequenceClassifierOutput:
        encoded = self.model(input_ids, attention_mask, inputs_embeds, return_dict=True, **kwargs)
        x = encoded.last_hidden_state  # [batch, length, d_model]
        real = torch.ones_like(x[..., :1]) if attention_mask is None else attention_mask[..., None].to(x)
        logits = self.classifier((x * real).sum(dim=1) / real.sum(dim=1).clamp(min=1))
        return SequenceClassifierOutput(
            loss=None if labels is None else ForSequenceClassificationLoss(labels, logits, self.config),
            logits=logits,
            hidden_states=encoded.hidden_states,
            attentions=encoded.attentions,
        )
