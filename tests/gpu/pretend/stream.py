"""The pretend device's one stream: what the host waits for, and the copies that it has not waited for."""

import threading
import time
from collections import deque

import torch

_lock = threading.Lock()
_copies = deque()  # in flight, oldest first: (number, what to do when it ends)
_started = 0
_waiting_is_an_error = False


class DeviceFault(RuntimeError):
    """Something that is wrong on a real card, and passes on a CPU."""


def set_sync_debug_mode(mode):
    global _waiting_is_an_error
    _waiting_is_an_error = mode in ("error", 2)


def wait(cause):
    if _waiting_is_an_error:
        raise DeviceFault(f"The host waits for the device: {cause}")
    _finish(_started)


def upload_from(source):
    """A card reads pinned memory at any time until the host has waited, so it must stay as it is."""
    sent = _bytes(source)

    def check():
        if _bytes(source) != sent:
            raise DeviceFault("Pinned memory was overwritten before its copy to the device had ended")

    _start(check)


def download_to(target):
    """A card may write pinned memory at the last moment, so until then it holds nonsense."""
    values = target.clone()
    target.fill_(torch.nan if target.is_floating_point() else 1)
    _start(lambda: target.copy_(values))


class Event:
    """As in torch's own debug mode, waiting for an event is allowed: it does not drain the stream."""

    def __init__(self, *_, **__):
        self.last_copy = 0

    def record(self, stream=None):
        self.last_copy = _started
        self.time = time.perf_counter()

    def synchronize(self):
        _finish(self.last_copy)

    def query(self):
        self.synchronize()
        return True

    def wait(self, stream=None):
        pass

    def elapsed_time(self, end):
        return 1000 * (end.time - self.time)


class Stream:
    """Every stream is the same one."""

    def __init__(self, *_, **__):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def record_event(self, event=None):
        event = event or Event()
        event.record()
        return event

    def wait_event(self, event):
        pass

    def wait_stream(self, stream):
        pass

    def synchronize(self):
        wait("Stream.synchronize")


def _start(ending):
    global _started
    with _lock:
        _started += 1
        _copies.append((_started, ending))


def _finish(last_copy):
    with _lock:
        while _copies and _copies[0][0] <= last_copy:
            _, ending = _copies.popleft()
            ending()


def _bytes(tensor):
    return tensor.detach().contiguous().flatten().view(torch.uint8).numpy().tobytes()
