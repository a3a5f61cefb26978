"""Sequences that spill to disk, to bound memory use."""

import operator
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import batched, chain, islice
from typing import IO

# Most files have fewer pages than this, and never touch the disk.
PAGES_IN_MEMORY = 128
SPOOL_PAGE_SIZE = 500


class Spool[T]:
    """A sequence of pages. Those after the first `PAGES_IN_MEMORY` are stored in an anonymous temporary file."""

    def __init__(self) -> None:
        self._memory_pages: list[T] = []
        self._offsets: list[int] = []
        self._file: IO[bytes] | None = None

    def append(self, page: T) -> None:
        if len(self._memory_pages) < PAGES_IN_MEMORY:
            self._memory_pages.append(page)
            return
        if not self._file:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._offsets.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(page, self._file, pickle.HIGHEST_PROTOCOL)

    def __iter__(self) -> Iterator[T]:
        return chain(self._memory_pages[:], self._read_file_pages())

    def drain(self) -> Iterator[T]:
        """Yield the pages, releasing each from memory. The spool cannot be read again."""
        while self._memory_pages:
            yield self._memory_pages.pop(0)
        yield from self._read_file_pages()

    def _read_file_pages(self) -> Iterator[T]:
        for offset in self._offsets[:]:
            if self._file:
                self._file.seek(offset)
                yield pickle.load(self._file)


class SpooledList[T]:
    """A sized, re-iterable sequence with bounded memory use."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._pages: Spool[tuple[T, ...]] = Spool()
        self._length = 0
        self.extend(items)

    def extend(self, items: Iterable[T]) -> None:
        for page in batched(items, SPOOL_PAGE_SIZE, strict=False):
            self._pages.append(page)
            self._length += len(page)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(self._pages)

    def __getitem__(self, index: int) -> T:
        """Return the item at `index`, in linear time."""
        return next(islice(self, range(self._length)[index], None))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SpooledList) or len(self) != len(other):
            return False
        return all(map(operator.eq, self, other, strict=True))

    def take_first(self, count: int) -> list[T]:
        return list(islice(self, count))
