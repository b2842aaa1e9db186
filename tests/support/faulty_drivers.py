"""Specimens that make the process which runs them behave as a faulty driver would. A worker imports them by name."""

import os
import signal
import time

from vkplan.runtime.session import Session
from vkplan.verification import specimens


def _from_the_next_run(fault):
    run = Session.run
    Session.run = lambda *arguments: fault(run(*arguments))


def crashing(random):
    _from_the_next_run(lambda outputs: os.kill(os.getpid(), signal.SIGKILL))
    return specimens.arithmetic(random)


def hanging(random):
    time.sleep(600)


def one_wrong_element(outputs):
    *_, last = outputs.values()
    last.flat[-1] = not last.flat[-1] if last.dtype == bool else last.flat[-1] + max(abs(last).max() / 50, 1e-3)
    return outputs


def miscompiling(random):
    _from_the_next_run(one_wrong_element)
    return specimens.arithmetic(random)
