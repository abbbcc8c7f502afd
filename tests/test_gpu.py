import json
from signal import SIGTERM

import pytest
import torch
from runs import command, launch, metric, record, small_model, write_corpus

from vanilla_transformer import Translator
from vanilla_transformer.cli import main
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.data.tokens import learn_vocabulary, tokenise
from vanilla_transformer.explain import explain
from vanilla_transformer.runtime.processes import join_process_group
from vanilla_transformer.training import packing
from vanilla_transformer.training.loop import Updater

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SOURCES = [source for source, _ in sample_splits()["test"]]


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--compile",
        "--shortlist 0.25",
        "--precision fp16",
        "--precision fp16 --optimizer adam --consistency 1",
    ],
)
def test_mixed_precision_learns_on_the_gpu_unasked(tmp_path, flags):
    assert (
        main(["train", "--data", "sample", "--preset", "tiny", "--output", str(tmp_path), *flags.split()])
        == 0
    )
    result = record(tmp_path)
    assert torch.cuda.get_device_name() in result["hardware"] and result["precision"] in ("bf16", "fp16")
    assert result["scores"]["validation"]["bleu"] > 80


def test_float32_updates_are_the_cpus(tmp_path):
    corpus, flags = write_corpus(tmp_path / "corpus"), "--dropout 0 --optimizer adam --precision no"
    for device in ("cpu", "cuda"):
        assert main(command(corpus, tmp_path / device, f"{flags} --device {device}")) == 0
    assert metric(tmp_path / "cuda", "loss") == pytest.approx(metric(tmp_path / "cpu", "loss"), rel=1e-3)


@pytest.mark.parametrize("consistency", [0.0, 2.0])
def test_a_cuda_graph_makes_the_update_that_its_kernels_do_one_at_a_time(consistency):
    texts = load_corpus("sample").splits["train"]
    pairs = tokenise(texts, learn_vocabulary(texts))
    batches = [
        [pairs[i] for i in range(start, start + size)] for start, size in [(0, 60), (60, 200), (300, 60)]
    ]

    def losses(with_graphs):
        model, settings = small_model(vocab_size=2000, consistency=consistency, dropout=0.3)
        with join_process_group("no", compile=True) as group:
            updater = Updater(model, settings, group)
        updater.graphs = updater.graphs if with_graphs else None
        found = [updater.update(batch, step, 1e-3).item() for step, batch in enumerate(batches * 2)]
        assert not with_graphs or len(updater.graphs.recordings) in (2, 3)
        return found

    assert losses(True) == pytest.approx(losses(False), rel=1e-4)


@pytest.mark.parametrize("causal", [False, True])
def test_the_kernel_for_packed_sentences_equals_attention_over_padded_ones(causal):
    lengths = torch.tensor([[0, 0], [5, 9], [1, 1], [70, 3], [20, 100]], device="cuda")
    queries, keys = lengths.cumsum(0).int().T.contiguous()
    mask = packing.Boundaries(queries, queries if causal else keys, 128)
    starts = (queries, mask.key_starts, mask.key_starts)
    q_k_v = [
        torch.randn(int(each[-1]), 4, 16, device="cuda", dtype=torch.half, requires_grad=True)
        for each in starts
    ]
    fast = packing._flash(*q_k_v, mask, causal, 0.25)
    plain = packing._padded(*q_k_v, mask, causal, 0.25)
    results = ([heads, *torch.autograd.grad(heads.square().sum(), q_k_v)] for heads in (fast, plain))
    torch.testing.assert_close(*results, rtol=2e-2, atol=2e-2)


def test_fp16_resumes(tmp_path):
    corpus, flags = write_corpus(tmp_path / "corpus"), "--device cuda --precision fp16"
    argv = command(corpus, tmp_path / "stopped", flags)
    assert launch(argv, tmp_path / "log", fault=(0, "update", 7, SIGTERM))[0] == [130]
    assert main(argv) == main(command(corpus, tmp_path / "whole", flags)) == 0
    assert metric(tmp_path / "stopped", "loss") == pytest.approx(metric(tmp_path / "whole", "loss"), rel=1e-3)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_the_host_never_waits_for_a_micro_batch(precision):
    texts = load_corpus("sample").splits["train"]
    pairs = tokenise(texts, learn_vocabulary(texts))
    with join_process_group(precision) as group:
        model, settings = small_model(vocab_size=2000, consistency=1.0)
        updater, batch = (
            Updater(model, settings, group, micro_batch_tokens=200),
            [pairs[i] for i in range(60)],
        )
        updater.update(batch, 1, 1e-3)
        torch.cuda.set_sync_debug_mode("error")
        try:  # fp16's scaler looks for overflow once in each update
            loss = updater.update(batch, 2, 1e-3) if precision == "bf16" else updater.backward(batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_translator_uses_the_gpu_unasked_and_agrees_with_the_cpu(trained, capsys):
    translator, on_cpu = (
        Translator.from_pretrained(trained),
        Translator.from_pretrained(trained, device="cpu"),
    )
    assert translator.model.device.type == "cuda"
    assert translator.translate(SOURCES) == on_cpu.translate(SOURCES)
    assert translator.score(SOURCES, SOURCES) == pytest.approx(on_cpu.score(SOURCES, SOURCES), abs=1e-3)
    assert explain(translator, SOURCES[0]).to_html().count("<html") == 1
    assert main(["evaluate", "--model", str(trained), "--data", "sample", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["bleu"] > 80


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_half_precision_translates_and_survives_a_wholly_padded_row(trained, dtype, attention):
    translator = Translator.from_pretrained(trained, dtype=dtype)
    translator.model.set_attn_implementation(attention)
    exact = Translator.from_pretrained(trained).translate(SOURCES)
    assert sum(a == b for a, b in zip(translator.translate(SOURCES), exact, strict=True)) >= 145
    ids = torch.tensor([[300, 301, 3], [0, 0, 0]], device="cuda")
    loss = translator.model(ids, ids != 0, labels=ids.masked_fill(ids == 0, -100)).loss
    loss.backward()
    assert loss.isfinite() and all(weight.grad.isfinite().all() for weight in translator.model.parameters())


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_make_the_updates_of_one(tmp_path):
    corpus, flags = (
        write_corpus(tmp_path / "corpus"),
        "--device cuda --dropout 0 --optimizer adam --precision no",
    )
    for size in (1, 2):
        assert launch(command(corpus, tmp_path / str(size), flags), tmp_path / "log", size)[0] == [0] * size
    assert record(tmp_path / "2")["processes"] == 2
    assert metric(tmp_path / "2", "loss") == pytest.approx(metric(tmp_path / "1", "loss"), rel=1e-3)
