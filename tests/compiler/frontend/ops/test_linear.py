import numpy as np
import pytest

from support.net import Net


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_matmul_follows_numpy(dtype):
    net = Net()
    shapes = [((7,), (7,)), ((7,), (2, 7, 3)), ((2, 3, 7), (7,)), ((2, 1, 17, 7), (3, 7, 5)), ((3, 1), (1, 4))]
    for pair in shapes:
        net.add("MatMul", *(net.given((net.normal(*shape) * 4).astype(dtype)) for shape in pair))
    net.check()


def test_empty_products():
    net = Net()
    net.add("MatMul", net.input(3, 0), net.input(0, 4))
    net.add("MatMul", net.input(0, 3), net.input(3, 4))
    net.check()


def test_gemm_transposes_scales_and_broadcasts():
    net = Net()
    for number, c in enumerate([(), (5,), (3, 1), (3, 5)]):
        flip_a, flip_b = divmod(number, 2)
        a, b = net.input(*((7, 3) if flip_a else (3, 7))), net.normal(*((5, 7) if flip_b else (7, 5)))
        net.add("Gemm", a, b, net.input(*c), transA=flip_a, transB=flip_b, alpha=0.5, beta=-2.0)
    net.add("Gemm", a, b, transA=1, transB=1, alpha=3.0)
    net.add("Gemm", a, b, np.full(5, np.nan, np.float32), transA=1, transB=1, beta=0.0)
    net.check()


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ii", [(4, 4)]),
        ("iji->ji", [(3, 2, 3)]),
        ("ba", [(2, 3)]),
        ("...ii->...i", [(2, 3, 4, 4)]),
        ("i,j", [(3,), (4,)]),
        (",i->i", [(), (4,)]),
        ("b h q d, b h k d -> b h q k", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("i...j,jk->k...i", [(3, 2, 5, 4), (4, 2)]),
        ("ijx,jky->ki", [(3, 4, 2), (4, 5, 3)]),
        ("ij,kl,jk->il", [(2, 3), (4, 5), (3, 4)]),
        ("bi,bj,bk,ijk->b", [(2, 3), (2, 4), (2, 5), (3, 4, 5)]),
    ],
)
def test_einsum(equation, shapes):
    net = Net()
    net.add("Einsum", *(net.input(*shape) for shape in shapes), equation=equation)
    net.check()


def test_determinants_pivot():
    net = Net()
    for size in (1, 2, 5):
        net.add("Det", net.input(3, size, size))
    net.add("Det", net.given(np.eye(4, dtype=np.float32)[[2, 0, 3, 1]]))
    net.add("Det", net.given(np.float32([[0, 1, 2], [0, 3, 4], [0, 5, 7]])))
    net.check()


def test_products_of_ranged_sizes():
    net = Net()
    a, b = net.input("n", "m", "k"), net.input("n", "k", 5)
    net.add("MatMul", net.add("MatMul", a, b), net.normal(5, 3))
    net.add("Einsum", a, a, equation="bik,bjk->bij")
    net.check_sizes(n=(1, 3, 2), m=(1, 20, 17), k=(1, 40, 9))


@pytest.mark.parametrize(
    ("operator", "attributes", "message"),
    [
        ("MatMul", {}, "cannot multiply"),
        ("Einsum", {"equation": "ij->j"}, "not an equation for 2 operands"),
        ("Einsum", {"equation": "ijk,ij"}, "does not suit a tensor of rank 2"),
        ("Einsum", {"equation": "ij,ij->k"}, "no operand has"),
    ],
)
def test_mismatched_operands_are_refused(operator, attributes, message):
    net = Net()
    net.add(operator, net.input(2, 3), net.input(2, 3), **attributes)
    net.check_refused(message)
