"""Surviving a fork, whose child has all of its parent's memory but only one of its threads."""

import ctypes
import os
import threading
from typing import Protocol
from weakref import WeakSet


class Inherited(Protocol):
    """Something that a child cannot use as its parent left it."""

    def after_fork(self) -> None:
        """Runs in the child, before anything else does."""


_watched: WeakSet[Inherited] = WeakSet()


def watch(owner: Inherited) -> None:
    """Have an object's `after_fork` called in each child, for as long as the object lives."""
    _watched.add(owner)


def abandon(native: object) -> None:
    """Keep an object from ever being destroyed, even at exit: its destructor would wait for threads that are gone."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(native))


class ForkSafeLock:
    """A lock that a child finds open, even if one of its parent's threads held it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        watch(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def _in_child() -> None:
    for owner in list(_watched):
        owner.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
