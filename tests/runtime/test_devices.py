"""What a CPU can show of the ways round GPUs' faults."""

from types import SimpleNamespace

import torch
from runs import small_model

from vanilla_transformer import attention, layers
from vanilla_transformer.inference.pytorch import search
from vanilla_transformer.runtime.devices import attention_kernels


def test_on_cuda_search_leaves_out_cudnns_attention(monkeypatch):
    monkeypatch.setattr(search, "attention_kernels", lambda _: attention_kernels(torch.device("cuda")))
    model, enabled = small_model()[0].eval(), []
    model.lm_head.register_forward_hook(lambda *_: enabled.append(torch.backends.cuda.cudnn_sdp_enabled()))
    search.search_with(search.CachedDecoder, model, [[5, 3]], 2, 0.6, extra_length=1)
    assert enabled and not any(enabled) and torch.backends.cuda.cudnn_sdp_enabled()


def test_apples_kernel_gets_no_permuted_tensor(monkeypatch):
    class OnApple(torch.Tensor):
        device = torch.device("mps")

    monkeypatch.setattr(attention, "ALL_ATTENTION_FUNCTIONS", {"sdpa": lambda _, *given, scaling: given[:3]})
    module = SimpleNamespace(config=SimpleNamespace(_attn_implementation="sdpa"), scaling=1.0)
    x = torch.randn(2, 3, 4, 64).transpose(1, 2).as_subclass(OnApple)
    given = attention.attend(layers.scaled_dot_product_attention, module, x, x, x, None, False)
    assert not x.is_contiguous() and all(tensor.is_contiguous() for tensor in given)
