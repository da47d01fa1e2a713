"""The head's KL divergence from a teacher's likeliest tokens, against PyTorch's own over the whole vocabulary."""

import pytest
import torch
import torch.nn.functional as F

from glotta.kernels import LogitTransform, SoftLabels, chunked_head_losses, plain_losses

ROWS, WIDTH, KNOWN, NEW = 7, 8, 20, 3


def labels_of(teacher, count, weight=1.0):
    top = teacher.softmax(1).topk(count)
    return SoftLabels(top.indices, weight * top.values, weight * (1 - top.values.sum(1)), KNOWN)


@pytest.mark.parametrize("summed", [True, False])
@pytest.mark.parametrize("transform", [LogitTransform(), LogitTransform(0.5, 3.0)])
def test_with_all_tokens_but_one_it_is_the_whole_divergence_also_for_a_student_with_more(transform, summed):
    torch.manual_seed(0)
    teacher = torch.randn(ROWS, KNOWN)
    tensors = [
        torch.randn(shape, requires_grad=True) for shape in ((ROWS, WIDTH), (KNOWN + NEW, WIDTH), (KNOWN + NEW,))
    ]
    logits, labels = transform(F.linear(*tensors)), labels_of(teacher, KNOWN - 1, weight=3)
    expected = 3 * F.kl_div(logits.log_softmax(1)[:, :KNOWN], teacher.softmax(1), reduction="none").sum(1)
    gradients = torch.autograd.grad(expected.sum(), tensors, retain_graph=True)
    for found in (
        chunked_head_losses(*tensors, labels, transform, summed=summed, chunk_rows=3),
        plain_losses(logits, labels),
    ):
        torch.testing.assert_close(found, expected if found.ndim else expected.sum(), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(torch.autograd.grad(found.sum(), tensors), gradients, atol=1e-4, rtol=1e-4)


def test_with_few_tokens_a_student_that_equals_its_teacher_has_no_loss_and_no_gradient():
    torch.manual_seed(0)
    hidden, weight = torch.randn(ROWS, WIDTH, requires_grad=True), 0.3 * torch.randn(KNOWN, WIDTH)
    loss = chunked_head_losses(
        hidden, weight, None, labels_of(F.linear(hidden, weight).detach(), 3), LogitTransform(), summed=True
    )
    assert max(loss.abs(), torch.autograd.grad(loss, hidden)[0].abs().max()) < 1e-5
