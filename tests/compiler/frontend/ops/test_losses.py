import numpy as np
import pytest

from support.net import Net


@pytest.mark.parametrize("operator", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_losses_weigh_and_ignore(operator, reduction):
    net = Net(opset=17)
    scores, labels = net.input(3, 5, 4), net.rng.integers(0, 5, (3, 4))
    net.add(operator, scores, net.given(labels), reduction=reduction)
    ignoring = net.given(np.where(labels == 2, -100, labels))
    net.add(operator, scores, ignoring, np.abs(net.normal(5)), reduction=reduction, ignore_index=-100)
    net.check()
