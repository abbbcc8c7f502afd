"""The fast matrix products, and the plain ones that stand in for them."""

import os
import subprocess
import sys

import pytest
import torch
from runs import small_model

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


@pytest.fixture
def as_with_avx512(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")


def test_with_only_avx2_training_takes_the_plain_product(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    x = torch.randn(256, 256, requires_grad=True)
    assert type(products.linear(x, x).grad_fn) is type(torch.nn.functional.linear(x, x).grad_fn)


@x86
@pytest.mark.usefixtures("as_with_avx512")
def test_a_model_gets_the_fast_product_only_where_it_computes_the_same(monkeypatch):
    calls, real = [], products._onednn
    assert products.has_onednn(CPU, torch.float32)
    monkeypatch.setattr(products, "_onednn", lambda *args: calls.append(1) or real(*args))
    linear, x = torch.nn.Linear(256, 256), torch.randn(7, 11, 256)
    expected = linear(x)
    with FastLinear():
        with torch.autocast("cpu"):
            assert linear(x).dtype == torch.bfloat16 and not calls
        torch.testing.assert_close(torch.func.vmap(linear)(x[None])[0], expected)
        assert not calls
        torch.testing.assert_close(linear(x), expected)
        with torch.no_grad():
            torch.testing.assert_close(linear(x), expected)
    assert len(calls) == 2


@pytest.mark.parametrize("outputs", [256, 1500])  # a wide layer's gradient is multiplied the other way round
@x86
@pytest.mark.usefixtures("as_with_avx512")
def test_the_fast_product_has_pytorchs_first_and_second_derivatives(outputs):
    torch.manual_seed(0)
    linear, x = torch.nn.Linear(256, outputs), torch.randn(7, 11, 256, requires_grad=True)

    def derivatives():
        inputs = [x, *linear.parameters()]
        first = torch.autograd.grad(linear(x).sin().mean(), inputs, create_graph=True)
        return first, torch.autograd.grad(sum(each.square().sum() for each in first), inputs)

    with FastLinear():
        fast = derivatives()
    torch.testing.assert_close(fast, derivatives(), rtol=1e-3, atol=1e-8)


@x86
@pytest.mark.parametrize("checkpointing", [None, {"use_reentrant": False}, {"use_reentrant": True}])
@pytest.mark.usefixtures("as_with_avx512")
def test_a_model_in_training_takes_the_fast_product_and_has_the_same_gradients(monkeypatch, checkpointing):
    model, _ = small_model(d_model=128, d_ff=256, vocab_size=500, dropout=0.1)
    if checkpointing:
        model.gradient_checkpointing_enable(checkpointing)
    calls, real, ids = [], products._onednn, torch.randint(4, 500, (20, 15))
    monkeypatch.setattr(products, "_onednn", lambda *args: calls.append(1) or real(*args))

    def gradients(call):
        torch.manual_seed(0)
        model.train().zero_grad()
        call(ids, labels=ids).loss.backward()
        return torch.cat([weight.grad.flatten() for weight in model.parameters()])

    plain = gradients(model.forward)
    assert not calls
    assert (gradients(model) - plain).norm() < 1e-4 * plain.norm() and len(calls) > 2


def test_a_replica_of_data_parallel_trains():
    """Trainer makes them on several GPUs with no launcher. They have no `parameters()`, so no `device`."""
    model, _ = small_model(dropout=0.0)
    replicas = {module: module._replicate_for_data_parallel() for module in model.train().modules()}
    for module, replica in replicas.items():
        replica._modules.update({name: replicas.get(x) for name, x in module._modules.items()})
        vars(replica).update(module._parameters)
    ids = torch.randint(4, 50, (2, 5))
    assert not list(replicas[model].parameters())
    torch.testing.assert_close(replicas[model](ids, labels=ids).loss, model(ids, labels=ids).loss)
