"""An exported plan inside a C application that has its own device, driven as a Session is."""

import subprocess
from collections import namedtuple

import numpy as np

from support.exported import C_SOURCES, Project, assert_clean, checking_environment, sizes_of

STATUSES = ["ok", "argument", "input", "weights", "unsupported", "disagrees", "memory", "device", "lost"]
OUT_OF_MEMORY, DEVICE_LOST = -2, -4

Counts = namedtuple("Counts", "submits dispatches allocations calls_until_failure")


class Failure(Exception):
    """Its text is the status, a colon and the message."""


class Application:
    """See c/application.c for `features`, and c/pretend.h for the "card" kind of `memory`."""

    def __init__(self, plan, folder, features="needs", version="1.3", memory="real"):
        self._plan, self._folder, self._others = plan, folder, []
        program = Project(plan, folder).program(C_SOURCES / "application.c", "src/runtime.c")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._process = subprocess.Popen(
            [program, features, version, memory], cwd=folder, env=checking_environment(), text=True, **pipes
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        output = "".join(self._others) + self._process.communicate()[0]
        assert_clean(output)
        assert self._process.returncode == 0, output

    def ask(self, *words):
        """The replies to a command, without their first words."""
        print(*words, file=self._process.stdin, flush=True)
        replies = []
        for line in self._process.stdout:
            if not line.startswith("@"):
                self._others.append(line)
            elif not line.startswith("@end"):
                replies.append(line.rstrip("\n").partition(" ")[2])
            else:
                _, status, message = line.rstrip("\n").split(" ", 2)
                if int(status):
                    raise Failure(f"{STATUSES[int(status)]}: {message}")
                return replies
        raise AssertionError("the application ended:\n" + "".join(self._others))

    def load(self):
        """The variant's name."""
        return self.ask("load")[0]

    def counts(self):
        """Submits and recorded dispatches are counted since the last call."""
        return Counts(*map(int, self.ask("counts")[0].split()))

    def run(self, inputs, place="host", lacking=0):
        """The tensors are in "buffers", or on the "host", where the outputs may be "kept" by the session."""
        return _by_name(self._plan.outputs, self._start("run", inputs, place, lacking))

    def record(self, inputs, place="buffers"):
        self._start("record", inputs, place, 0)

    def submit(self):
        """The outputs of each recorded run."""
        replies, count = self.ask("submit"), len(self._plan.outputs)
        return [_by_name(self._plan.outputs, replies[at : at + count]) for at in range(0, len(replies), count)]

    def reset(self):
        self.ask("reset")

    def get_state(self):
        return _by_name([state.past for state in self._plan.states], self.ask("get_state"))

    def set_state(self, state):
        arrays = [state[each.past.name] for each in self._plan.states]
        self.ask("set_state", *(word for n, x in enumerate(arrays) for word in (self._file(n, x), x.ndim, *x.shape)))

    def _start(self, command, inputs, place, lacking):
        for name, size in sizes_of(self._plan, inputs).items():
            self.ask("size", name, size)
        files = [self._file(n, np.asarray(inputs[port.name], port.dtype)) for n, port in enumerate(self._plan.inputs)]
        return self.ask(command, place, lacking, *files)

    def _file(self, number, array):
        (self._folder / f"{number}.bin").write_bytes(array.tobytes())
        return f"{number}.bin"


def _by_name(ports, replies):
    arrays = {}
    for port, reply in zip(ports, replies, strict=True):
        (dtype, rank, *shape), data = reply.partition("=")[0].split(), reply.partition("=")[2]
        if int(rank) >= 0:
            arrays[port.name] = np.frombuffer(bytes.fromhex(data), dtype).reshape([*map(int, shape)])
    return arrays
