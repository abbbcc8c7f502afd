import numpy as np
import pytest
import torch
from runs import small_model
from torch.nn import functional as F

from vanilla_transformer.data.batches import collate
from vanilla_transformer.training.loss import Loss, ProjectedLoss, has_stock_loss
from vanilla_transformer.training.optimizers import MOMENTUM, make_optimizer, orthogonalise


def tiny(**settings):
    return small_model(**{"dropout": 0.0} | settings)


@pytest.mark.parametrize(("smoothing", "consistency"), [(0.0, 0.0), (0.1, 0.0), (0.1, 1.5)])
def test_the_chunked_loss_equals_the_plain_one(smoothing, consistency):
    torch.manual_seed(0)
    passes, tokens, vocabulary = 2 if consistency else 1, 300, 9000  # more than one chunk
    x = torch.randn(passes, tokens, 4, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(vocabulary, 4, dtype=torch.float64, requires_grad=True)
    labels = torch.randint(vocabulary, (tokens,))
    log_p = (x @ weight.T).log_softmax(-1)
    plain = sum(F.cross_entropy(one, labels, reduction="sum", label_smoothing=smoothing) for one in log_p)
    disagreement = F.kl_div(log_p, log_p.flip(0).detach(), reduction="sum", log_target=True)

    fast = ProjectedLoss.apply(x, weight, None, labels, smoothing, consistency, torch.float64, True)
    torch.testing.assert_close(fast, plain / passes)
    expected = torch.autograd.grad(3 * (plain + consistency * disagreement) / passes, [x, weight])
    torch.testing.assert_close(torch.autograd.grad(3 * fast, [x, weight]), expected)


@pytest.mark.parametrize("consistency", [0.0, 2.0])  # without dropout, the two passes agree
@pytest.mark.parametrize("output_bias", [False, True])
def test_the_loop_has_the_loss_and_gradients_of_the_public_forward(consistency, output_bias):
    model, settings = tiny(consistency=consistency)
    if output_bias:
        model.config.output_bias = True
        torch.nn.init.normal_((model := type(model)(model.config)).lm_head.bias)
    assert has_stock_loss(model)
    model.double()
    pairs = [(np.array([5, 6, 7, 3]), np.array([8, 3])), (np.array([9, 3]), np.array([10, 11, 12, 13, 3]))]
    fast = Loss(model, consistency)(collate(pairs, 2, torch.device("cpu"))) / 7
    source, labels = (
        torch.tensor([[5, 6, 7, 3], [9, 3, 0, 0]]),
        torch.tensor([[8, 3, -100, -100, -100], [10, 11, 12, 13, 3]]),
    )
    plain = model(source, source != 0, labels=labels).loss
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss, model.parameters()) for loss in (fast, plain)))


@pytest.mark.parametrize("shape", [(3, 16, 48), (3, 48, 16)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape):
    torch.manual_seed(0)
    matrices = torch.randn(shape) * torch.tensor([1e-4, 1.0, 100.0])[:, None, None]
    u, _, vt = torch.linalg.svd(matrices, full_matrices=False)
    values = u.mT @ orthogonalise(matrices) @ vt.mT
    torch.testing.assert_close(values, torch.eye(16).expand(3, -1, -1), atol=0.35, rtol=0)


def test_muon_follows_pytorchs_on_the_matrices_and_adam_on_the_rest():
    (model, settings), (twin, _) = tiny(), tiny()
    ours, start = make_optimizer(model, settings), [p.detach().clone() for p in model.parameters()]
    matrices, embeddings, vectors = (group["params"] for group in make_optimizer(twin, settings).param_groups)
    adam = {"lr": settings.learning_rate, "betas": (0.9, 0.98), "eps": 1e-9}
    references = [
        torch.optim.Muon(
            matrices, settings.learning_rate, settings.weight_decay, MOMENTUM, adjust_lr_fn="match_rms_adamw"
        ),
        torch.optim.AdamW(embeddings, weight_decay=settings.weight_decay, **adam),
        torch.optim.AdamW(vectors, weight_decay=0, **adam),
    ]
    for _ in range(3):
        for mine, theirs in zip(model.parameters(), twin.parameters(), strict=True):
            mine.grad = torch.randn_like(mine)
            theirs.grad = mine.grad.clone()
        for optimizer in (ours, *references):
            optimizer.step()
    for mine, theirs, before in zip(model.parameters(), twin.parameters(), start, strict=True):
        assert (mine - theirs).norm() < 0.06 * (theirs - before).norm()  # PyTorch's rounds to bfloat16
