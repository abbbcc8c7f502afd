"""The fast matrix products, and the plain ones that stand in for them."""

import os
import subprocess
import sys

import pytest
import torch

from vanilla_transformer.runtime import products
from vanilla_transformer.runtime.products import FastLinear, in_few_shapes, product

CPU = torch.device("cpu")
x86 = pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs x86")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("has_bias", [True, False])
def test_a_product_is_pytorchs_for_any_number_of_rows(dtype, has_bias):
    torch.manual_seed(0)
    weight, bias = torch.randn(200, 72).to(dtype), torch.randn(200).to(dtype) if has_bias else None
    multiply, error = product(weight, bias, torch.float32), 0.3 if dtype == torch.bfloat16 else 1e-4
    for x in (torch.randn(rows, 72) for rows in (1, 5, 67, 513)):
        expected = x @ weight.float().T + (bias if has_bias else 0)
        torch.testing.assert_close(multiply(x), expected, atol=error, rtol=0)


def test_few_numbers_of_rows_reach_the_kernel():
    seen = set()
    multiply = in_few_shapes(lambda x: seen.add(len(x)) or x)
    assert all(len(multiply(torch.zeros(rows, 1))) == rows for rows in range(1, 1200)) and len(seen) < 32


@x86
def test_this_pytorch_has_the_private_operators():
    from vanilla_transformer.inference.pytorch import fast_decoder, int8

    assert (
        products.has_onednn(CPU, torch.float32) and int8.largest_integer(CPU) and fast_decoder._sparse_works()
    )


@x86
def test_int8_is_right_on_a_processor_without_vnni():
    code = """
import torch
from vanilla_transformer.inference.pytorch.int8 import Int8Product, largest_integer
largest, weight, x = largest_integer(torch.device("cpu")), torch.ones(64, 256), torch.rand(9, 256) + 9
x[:, 0] = 0
assert torch.allclose(Int8Product(weight, None, largest)(x), x @ weight.T, rtol=0.01)
print(largest)
"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip() == "63"


@x86
def test_a_model_gets_the_fast_product_only_where_it_computes_the_same(monkeypatch):
    calls, real = [], products._onednn
    assert products.has_onednn(CPU, torch.float32)
    monkeypatch.setattr(products, "_onednn", lambda *args: calls.append(1) or real(*args))
    linear, x = torch.nn.Linear(256, 256), torch.randn(7, 11, 256)
    expected = linear(x)
    with FastLinear():
        assert linear(x).requires_grad and not calls
        with torch.no_grad():
            with torch.autocast("cpu"):
                assert linear(x).dtype == torch.bfloat16 and not calls
            torch.testing.assert_close(linear(x), expected)
    assert calls
