import asyncio
import sys
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager


@asynccontextmanager
async def start_process(*arguments, program=(sys.executable, "-m", "bot")):
    """Yield a subprocess, and send it SIGKILL on exit if it is still running."""
    process = await asyncio.create_subprocess_exec(*program, *map(str, arguments), stdout=PIPE, stderr=PIPE)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
