"""Copies a streamed reply into its ModelCall as the app reads it, and reports the call however the stream ends."""

import asyncio
import contextlib
import json
import re
import threading
import time
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from typing import Any

from keelwatch.producers.sdk.calls import ModelCall

_AFTER_AN_EVENT = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")

Copy = Callable[[ModelCall, Any], Iterator[Any]]
"""Hands a chunk on, whole or in pieces, and adds each to the call as it goes."""


def tap_response(response: Any, call: ModelCall) -> None:
    """For an HTTP response. Every way to read one goes through `iter_bytes` or `aiter_bytes`."""
    # A cycle through the hooks would keep a dropped stream's connection open until the collector runs.
    reference, kind = weakref.ref(response), type(response)

    def iter_bytes(chunk_size: int | None = None) -> Iterator[bytes]:
        return tapped(kind.iter_bytes(reference(), chunk_size), call, _whole if chunk_size else _by_event)

    def aiter_bytes(chunk_size: int | None = None) -> AsyncIterator[bytes]:
        return AsyncTapped(kind.aiter_bytes(reference(), chunk_size), call, _whole if chunk_size else _by_event)

    def closing() -> Any:
        # A response also closes itself, while it is read and before its decoder gives up the last bytes.
        if call.reader is None:
            call.end()
        elif call.reader != _running():
            # The app stops the stream from elsewhere. What that makes its reader raise is no failure.
            call.report()
        return reference()

    def close() -> None:
        if (alive := closing()) is not None:
            kind.close(alive)

    async def aclose() -> None:
        if (alive := closing()) is not None:
            await kind.aclose(alive)

    vars(response).update(iter_bytes=iter_bytes, aiter_bytes=aiter_bytes, close=close, aclose=aclose)
    weakref.finalize(response, call.report).atexit = False


def _running() -> object:
    """The current task, or else the current thread."""
    with contextlib.suppress(RuntimeError):
        return asyncio.current_task() or threading.get_ident()
    return threading.get_ident()


def _whole(call: ModelCall, chunk: bytes) -> Iterator[bytes]:
    call.add(chunk)
    yield chunk


def _by_event(call: ModelCall, chunk: bytes) -> Iterator[bytes]:
    """So that what was copied is what the app has seen."""
    for piece in filter(None, _AFTER_AN_EVENT.split(chunk)):
        call.add(piece)
        yield piece


def as_model(call: ModelCall, chunk: Any) -> Iterator[Any]:
    add_model(call, chunk)
    yield chunk


def tapped(chunks: Generator[Any, Any, Any], call: ModelCall, copy: Copy) -> Iterator[Any]:
    try:
        with contextlib.closing(chunks):
            while (chunk := _next_chunk(chunks, call)) is not None:
                yield from copy(call, chunk)
    finally:
        call.end()


def _next_chunk(chunks: Iterator[Any], call: ModelCall) -> Any:
    """None at the end."""
    call.reader = _running()
    try:
        return next(chunks)
    except BaseException as error:
        call.end(error)
        if isinstance(error, StopIteration):
            return None
        raise
    finally:
        call.reader = None


class AsyncTapped(AsyncGenerator[Any, Any]):
    """The async form of `tapped`. An ending event loop closes all real generators at once, and nested ones collide."""

    def __init__(self, chunks: AsyncGenerator[Any, Any], call: ModelCall, copy: Copy) -> None:
        self._chunks, self._call, self._copy = chunks, call, copy
        self._pieces: Iterator[Any] = iter(())

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_chunks"), name)

    async def asend(self, value: Any) -> Any:
        while (piece := next(self._pieces, None)) is None:
            self._call.reader = _running()
            try:
                self._pieces = self._copy(self._call, await self._chunks.asend(value))
            except BaseException as error:
                self._call.end(error)
                raise
            finally:
                self._call.reader = None
        return piece

    async def athrow(self, *error: Any) -> Any:
        self._end()
        return await self._chunks.athrow(*error)

    async def aclose(self) -> None:
        self._end()
        await self._chunks.aclose()

    def _end(self) -> None:
        self._pieces = iter(())
        self._call.end()


def add_model(call: ModelCall, model: Any) -> None:
    with contextlib.suppress(Exception):
        call.add(json.dumps(model.model_dump(exclude_none=True, warnings=False), default=str).encode() + b"\n")


class Loops:
    """A proxy for a stream's iterator, which notes what it raises, and when a loop over it is left."""

    def __init__(self, chunks: Any, call: ModelCall) -> None:
        self._chunks, self._call = chunks, call

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_chunks"), name)

    def __del__(self) -> None:
        self._call.report()


class SyncLoops(Loops):
    """The proxy for a stream that is read with `for`."""

    def __next__(self) -> Any:
        self._call.hold()
        try:
            chunk = next(self._chunks)
        except BaseException as error:
            self._call.release(error)
            raise
        self._call.release()
        return chunk

    def __iter__(self) -> Iterator[Any]:
        self._call.left_at = None
        try:
            while True:
                yield next(self)
        except StopIteration:
            return
        finally:
            self._call.left_at = time.monotonic()


class AsyncLoops(Loops):
    """The proxy for a stream that is read with `async for`."""

    async def __anext__(self) -> Any:
        self._call.hold()
        try:
            chunk = await anext(self._chunks)
        except BaseException as error:
            self._call.release(error)
            raise
        self._call.release()
        return chunk

    def __aiter__(self) -> "_AsyncLoop":
        self._call.left_at = None
        return _AsyncLoop(self, self._call)


class _AsyncLoop:
    """Not a generator, which the event loop would finalize only some time after the `break`."""

    def __init__(self, loops: AsyncLoops, call: ModelCall) -> None:
        self._loops, self._call = loops, call

    def __aiter__(self) -> "_AsyncLoop":
        return self

    def __anext__(self) -> Any:
        return anext(self._loops)

    def __del__(self) -> None:
        self._call.left_at = time.monotonic()
