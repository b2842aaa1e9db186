"""Finding equal runs of bytes, without reading all of those that differ."""

import hashlib

SAMPLES, SAMPLE_BYTES = 16, 64


def flat_view(data: bytes | memoryview) -> memoryview:
    view = memoryview(data)
    return view.cast("B") if view.nbytes else memoryview(b"")


class Numbering:
    """Numbers data from 0, equal data alike. Only data that agrees with other data in a sample is hashed in full."""

    def __init__(self) -> None:
        self._count = 0
        self._by_digest: dict[bytes, int] = {}
        self._by_sample: dict[object, tuple[memoryview, int] | None] = {}  # None once it is among the digests

    def __call__(self, data: bytes | memoryview) -> int:
        view, number = flat_view(data), self._count
        starts = range(0, len(view), max(len(view) // SAMPLES, SAMPLE_BYTES))
        sample = len(view), b"".join(view[start : start + SAMPLE_BYTES] for start in starts)
        if sample not in self._by_sample:
            self._by_sample[sample] = view, number
        else:
            if first := self._by_sample[sample]:
                self._by_digest[hashlib.sha256(first[0]).digest()], self._by_sample[sample] = first[1], None
            number = self._by_digest.setdefault(hashlib.sha256(view).digest(), number)
        self._count += number == self._count
        return number
