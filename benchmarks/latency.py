"""A loopback proxy that makes each round trip to the database slower."""

import asyncio
import multiprocessing
from contextlib import contextmanager
from urllib.parse import urlsplit

from tests.support.system import free_port


@contextmanager
def delayed(db, seconds):
    url, port, spawn = urlsplit(db), free_port(), multiprocessing.get_context("forkserver")
    ready = spawn.Event()
    proxy = spawn.Process(target=_serve, args=(port, url.port, seconds, ready), daemon=True)
    proxy.start()
    try:
        assert ready.wait(120)
        yield url._replace(netloc=f"{url.username}@127.0.0.1:{port}").geturl()
    finally:
        proxy.kill()


def _serve(port, target, seconds, ready):
    async def relay(reader, writer, delay):
        later = asyncio.get_running_loop().call_later
        while data := await reader.read(1 << 20):
            later(delay, writer.write, data) if delay else writer.write(data)
        later(delay, writer.close)

    async def connect(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", target)
        await asyncio.gather(
            relay(from_client, to_server, seconds), relay(from_server, to_client, 0), return_exceptions=True
        )

    async def main():
        async with await asyncio.start_server(connect, "127.0.0.1", port) as server:
            ready.set()
            await server.serve_forever()

    asyncio.run(main())
