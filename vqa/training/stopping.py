"""SIGTERM and Ctrl-C. Training finishes its step and saves first; anything else stops at once."""

import multiprocessing
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from vqa import cluster

if TYPE_CHECKING:
    from pytorch_lightning import Trainer


class Stopped(SystemExit):
    """Exits as a shell reports the signal. Lightning would turn a KeyboardInterrupt into status 1."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number


@contextmanager
def stoppable() -> Iterator[None]:
    """Around a whole job. Ranks that it has spawned are told to stop, and are waited for."""
    others = set(multiprocessing.active_children())
    received: list[int] = []

    def stop(number: int, _frame: Any) -> None:
        ranks = set(multiprocessing.active_children()) - others
        received.append(number)
        if not ranks or received.count(signal.SIGINT) > 1:
            raise Stopped(number)
        for rank in ranks:
            rank.terminate()

    # submitit ignores SIGTERM, and requeues the job at the signal that Slurm sends after it.
    numbers = [signal.SIGINT] if cluster.under_submitit() else [signal.SIGINT, signal.SIGTERM]
    try:
        with _handling(numbers, stop):
            yield
    except BaseException as error:
        number = received[0] if received else error.number if isinstance(error, Stopped) else None
        if number is None:
            raise
        raise (KeyboardInterrupt() if number == signal.SIGINT else Stopped(number)) from None


class StopRequest:
    """Notes a signal while steps are being taken, so that the training loop can act on it between two."""

    def __init__(self) -> None:
        self.number: int | None = None
        self._handlers = ExitStack()

    def listen(self) -> None:
        self._handlers.enter_context(_handling([signal.SIGINT, signal.SIGTERM], self._note))

    def close(self) -> None:
        self._handlers.close()

    def is_made(self, trainer: "Trainer") -> bool:
        """On any rank. With several, this waits for the device."""
        is_made = self.number is not None
        if trainer.world_size == 1:
            return is_made
        return trainer.strategy.reduce_boolean_decision(is_made, all=False)

    def obey(self) -> None:
        """Call it once the run is saved."""
        number = self.number or signal.SIGTERM
        self.number = None
        if not (number == signal.SIGTERM and cluster.under_submitit()):
            raise Stopped(number)

    def _note(self, number: int, _frame: Any) -> None:
        if number == self.number == signal.SIGINT:  # Ctrl-C twice: the user will not wait
            raise Stopped(number)
        self.number = self.number or number


@contextmanager
def _handling(numbers: list[signal.Signals], handler: Callable[[int, Any], None]) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # only it may set handlers
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield
