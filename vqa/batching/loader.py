"""A data loader that works in threads, so that batches need no pickling and no shared memory."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol


class Indexable(Protocol):
    def __getitem__(self, item: Any, /) -> Any: ...


class Sampler(Protocol):
    def __iter__(self) -> Iterator[Any]: ...

    def __len__(self) -> int: ...


class ThreadedLoader:
    """Yields `dataset[item]` for each item of `sampler`, in order.

    `threads` of them work ahead of the caller, so `dataset` must be thread-safe. With 0, the caller works.
    """

    batch_sampler = None  # Lightning reads it from any loader that has a `sampler`

    def __init__(self, dataset: Indexable, sampler: Sampler, threads: int) -> None:
        self.dataset = dataset
        self.sampler = sampler
        self.threads = threads

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        if self.threads == 0:
            for item in self.sampler:
                yield self.dataset[item]
            return
        pool = ThreadPoolExecutor(self.threads, thread_name_prefix="loader")
        ahead: deque[Future[Any]] = deque()
        try:
            for item in self.sampler:
                ahead.append(pool.submit(self.dataset.__getitem__, item))
                if len(ahead) > self.threads + 1:  # a batch for each thread, and one that is ready
                    yield ahead.popleft().result()
            pool.shutdown(wait=False)  # Lightning takes `len` batches, and never asks for the end
            while ahead:
                yield ahead.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
