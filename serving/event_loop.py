"""The event loop that handles requests, on its own thread.

All servers in a process share it, because gRPC's asyncio layer supports a single loop.
"""

import asyncio
import functools
import threading
from collections.abc import Coroutine


def run_coroutine[Result](coroutine: Coroutine[object, None, Result]) -> Result:
    """Runs `coroutine` on the loop and returns its result. Call it from another thread."""
    return asyncio.run_coroutine_threadsafe(coroutine, _get_loop()).result()


@functools.cache
def _get_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="serving", daemon=True).start()
    return loop
