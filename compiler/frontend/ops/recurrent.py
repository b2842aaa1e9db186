"""RNN, GRU and LSTM. The state is [directions, batch, hidden], so that both directions share one loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from vkplan.compiler.frontend.ops.attention import require_shape
from vkplan.compiler.frontend.ops.gather import checked_index
from vkplan.compiler.frontend.ops.loops import loop
from vkplan.compiler.frontend.ops.named_activations import named_activation, parameters_of
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, contraction, require
from vkplan.compiler.ir.conditionals import clamp, where
from vkplan.compiler.ir.dtypes import INDEX
from vkplan.compiler.ir.expr import TRUE, Dim, Expr, const, lift
from vkplan.compiler.ir.indexing import Index

State: TypeAlias = Sequence[Tensor]

REVERSED = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
LSTM_ACTIVATIONS = ("Sigmoid", "Tanh", "Tanh")


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Callable[[Expr], Expr]]:
    """Only those that take an alpha or a beta draw one from its list."""
    supplies = iter(alphas), iter(betas)
    return [
        named_activation(name, *(next(supply, None) for supply in supplies[: len(parameters_of(name))]))
        for name in names
    ]


def input_product(x: Tensor, w: Tensor) -> Tensor:
    """Every step at once, as [steps, batch, directions, gates * hidden]."""
    return contraction([*x.shape[:2], *w.shape[:2]], x.shape[2:], lambda i, k: (x[i[:2] + k], w[i[2:] + k]))


def state_product(h: Tensor, r: Tensor, first: Dim, units: Dim) -> Tensor:
    """With some rows of the recurrent weights, as [directions, batch, units]."""
    return contraction([*h.shape[:2], units], h.shape[2:], lambda i, k: (h[i[:2] + k], r[i[0], first + i[2], k[0]]))


class Layer:
    """What the three cells have in common. Its `i` is always (direction, batch, unit)."""

    def __init__(
        self,
        x: Tensor,
        w: Tensor,
        r: Tensor,
        bias: Tensor | None,
        lengths: Tensor | None,
        gates: int,
        usual: tuple[str, ...],
        *,
        activations: tuple[str, ...] = (),
        activation_alpha: tuple[float, ...] = (),
        activation_beta: tuple[float, ...] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int | None = None,
        layout: int = 0,
        output_sequence: int = 0,
    ) -> None:
        if direction not in REVERSED:
            raise ValueError(f"unknown direction '{direction}'")
        require(x.rank == r.rank == 3, "X and R must have rank 3")
        self.reversed, self.layout, self.clip = REVERSED[direction], layout, clip
        self.r, self.bias, self.lengths, self.dtype = r, bias, lengths, x.dtype
        x = self._as_laid_out(x)
        self.steps, batch, features = x.shape
        directions, self.hidden = len(self.reversed), hidden_size or r.shape[2]
        self.shape, self.width = (directions, batch, self.hidden), gates * self.hidden
        require_shape("W", w, (directions, self.width, features))
        require_shape("R", r, (directions, self.width, self.hidden))
        if bias is not None:
            require_shape("B", bias, (directions, 2 * self.width))
        if lengths is not None:
            require_shape("sequence_lens", lengths, (batch,))

        names = activations or usual * directions
        if len(names) < len(usual) * directions:
            raise ValueError(f"expected {len(usual) * directions} activations, not {len(names)}")
        functions = _activations(names, activation_alpha, activation_beta)
        self.functions = [functions[d * len(usual) :] for d in range(directions)]
        self._products = self._times_input(x, w)

    def _times_input(self, x: Tensor, w: Tensor) -> Tensor:
        return input_product(x, w)

    def _times_state(self, h: Tensor, first: Dim, units: Dim) -> Tensor:
        return state_product(h, self.r, first, units)

    def _as_laid_out(self, x: Tensor) -> Tensor:
        return x.transpose([1, 0, 2]) if self.layout else x

    def _time(self, step: Expr, direction: Expr) -> Expr:
        """The time that a step reads, and equally the step that reads a time."""
        first, last = (self.steps - 1 - step if flipped else step for flipped in (self.reversed[0], self.reversed[-1]))
        return where(direction < 1, first, last)

    def _is_running(self, time: Expr, batch: Expr) -> Expr:
        if self.lengths is None:
            return TRUE
        return time < checked_index(self.lengths[batch].cast(INDEX), self.steps + 1, "a sequence length")

    def state_bias(self, direction: Expr, column: Expr) -> Expr:
        return const(0, self.dtype) if self.bias is None else self.bias[direction, self.width + column]

    def from_input(self, biased: Dim | None = None) -> Callable[[Expr, Index, int], Expr]:
        """At a step, for a gate. It is worked out before the loop, with the state's bias too in `biased` columns."""
        sums, bias = self._products, self.bias
        if bias is not None:
            columns = self.width if biased is None else biased
            both = compute(sums.shape[2:], lambda i: bias[i] + where(i[1] < columns, self.state_bias(*i), 0))
            sums += both
        return lambda step, i, gate: sums[self._time(step, i[0]), i[1], i[0], gate * self.hidden + i[2]]

    def initial(self, name: str, given: Tensor | None) -> Tensor:
        if given is None:
            return compute(self.shape, lambda i: const(0, self.dtype))
        state = self._as_laid_out(given)
        require_shape(name, state, self.shape)
        return state

    def from_state(self, h: Tensor, gates: range) -> Callable[[Index, int], Expr]:
        """One contraction of the state with the recurrent weights of these gates."""
        product = self._times_state(h, gates.start * self.hidden, len(gates) * self.hidden)
        return lambda i, gate: product[i[0], i[1], (gate - gates.start) * self.hidden + i[2]]

    def activate(self, role: int, i: Index, x: Expr, clipped: bool = True) -> Expr:
        if clipped and self.clip is not None:
            x = clamp(x, -self.clip, self.clip)
        return where(i[0] < 1, self.functions[0][role](x), self.functions[-1][role](x))

    def updated(self, step: Expr, old: Tensor, new: Callable[[Index], Expr]) -> Tensor:
        """Past a sequence's end the state stands still, so a reversed one starts at its own last element."""
        return compute(self.shape, lambda i: where(self._is_running(self._time(step, i[0]), i[1]), new(i), old[i]))

    def run(self, initial: State, cell: Callable[[Expr, State], State]) -> tuple[Tensor, ...]:
        """Every step's first state, and then the final states."""

        def step(iteration: Expr, state: State) -> tuple[State, State]:
            following = cell(iteration, state)
            return following, following[:1]

        if self.steps == 1:
            final = cell(lift(0), initial)
            history = final[0].reshape([1, *self.shape])
        else:
            final, (history,) = loop(self.steps, initial, step)
        y = compute(
            history.shape,
            lambda i: where(self._is_running(i[0], i[2]), history[(self._time(i[0], i[1]), *i[1:])], 0),
        )
        return y.transpose([2, 0, 1, 3]) if self.layout else y, *map(self._final, final)

    def _final(self, state: Tensor) -> Tensor:
        """As in onnxruntime, an empty sequence ends in zeros."""
        ended = compute(self.shape, lambda i: where(self._is_running(lift(0), i[1]), state[i], 0).cast(self.dtype))
        return self._as_laid_out(ended)


@lowers("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    layer = Layer(x, w, r, bias, lengths, 1, ("Tanh",), **attributes)
    given = layer.from_input()

    def cell(step: Expr, state: State) -> State:
        carried = layer.from_state(state[0], range(1))
        return [layer.updated(step, state[0], lambda i: layer.activate(0, i, given(step, i, 0) + carried(i, 0)))]

    return layer.run([layer.initial("initial_h", initial_h)], cell)


@lowers("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    layer = Layer(x, w, r, bias, lengths, 3, ("Sigmoid", "Tanh"), **attributes)
    update, reset, candidate = range(3)
    hidden = layer.hidden
    given = layer.from_input(biased=candidate * hidden if linear_before_reset else None)

    def blended(step: Expr, h: Tensor, kept: Callable[[Index], Expr], past: Callable[[Index], Expr]) -> State:
        def next_h(i: Index) -> Expr:
            return (1 - kept(i)) * layer.activate(1, i, given(step, i, candidate) + past(i)) + kept(i) * h[i]

        return [layer.updated(step, h, next_h)]

    def resetting_the_product(step: Expr, state: State) -> State:
        carried = layer.from_state(state[0], range(3))

        def gate(i: Index, which: int) -> Expr:
            return layer.activate(0, i, given(step, i, which) + carried(i, which))

        def past(i: Index) -> Expr:
            return gate(i, reset) * (carried(i, candidate) + layer.state_bias(i[0], candidate * hidden + i[2]))

        return blended(step, state[0], lambda i: gate(i, update), past)

    def resetting_the_state(step: Expr, state: State) -> State:
        (h,) = state
        carried = layer.from_state(h, range(2))

        def gate(i: Index) -> Expr:
            """Side by side: the update gate, and what the reset gate leaves of the state."""
            value = layer.activate(0, i, given(step, i, update) + carried(i, update))
            return where(i[2] < hidden, value, value * h[i[0], i[1], i[2] % hidden])

        gates = compute([*h.shape[:2], 2 * hidden], gate)
        after_reset = layer.from_state(compute(h.shape, lambda i: gates[i[0], i[1], hidden + i[2]]), range(2, 3))
        return blended(step, h, gates.__getitem__, lambda i: after_reset(i, candidate))

    cell = resetting_the_product if linear_before_reset else resetting_the_state
    return layer.run([layer.initial("initial_h", initial_h)], cell)


@lowers("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    layer = Layer(x, w, r, bias, lengths, 4, LSTM_ACTIVATIONS, **attributes)
    return run_lstm(layer, initial_h, initial_c, peepholes, input_forget)


def run_lstm(
    layer: Layer, initial_h: Tensor | None, initial_c: Tensor | None, peepholes: Tensor | None, input_forget: int
) -> tuple[Tensor, ...]:
    if peepholes is not None:
        require_shape("P", peepholes, (layer.shape[0], 3 * layer.hidden))
    admit, emit, forget, candidate = range(4)
    wide = layer.dtype.register  # the cell is a running sum
    given = layer.from_input()

    def cell(step: Expr, state: State) -> State:
        h, c = state
        carried = layer.from_state(h, range(4))

        def total(i: Index, which: int) -> Expr:
            return given(step, i, which).cast(wide) + carried(i, which).cast(wide)

        def gate(i: Index, which: int, memory: Tensor) -> Expr:
            peep = 0 if peepholes is None else peepholes[i[0], which * layer.hidden + i[2]].cast(wide) * memory[i]
            return layer.activate(0, i, total(i, which) + peep)

        def next_c(i: Index) -> Expr:
            kept = 1 - gate(i, admit, c) if input_forget else gate(i, forget, c)
            return kept * c[i] + gate(i, admit, c) * layer.activate(1, i, total(i, candidate))

        def next_h(i: Index) -> Expr:
            return (gate(i, emit, memory) * layer.activate(2, i, memory[i], clipped=False)).cast(layer.dtype)

        memory = layer.updated(step, c, next_c)
        return [layer.updated(step, h, next_h), memory]

    return layer.run([layer.initial("initial_h", initial_h), layer.initial("initial_c", initial_c).cast(wide)], cell)
