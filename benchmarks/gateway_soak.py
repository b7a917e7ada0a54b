"""Load-tests one gateway worker with a long run, concurrent streams and large requests.

Requires Linux. Fails on an incorrect response, a leaked descriptor or an unreleased hold.
"""

import asyncio
import json
import re
import resource
import sqlite3
import sys
import tempfile
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import aiohttp
from gateway import WORKLOADS, GatewayProcess, build_request_body
from gateway_contenders import API_KEY, CAPPED_API_KEY
from gateway_provider import COMPLETE_RESPONSE, STREAM_CHUNKS, encode_delta, read_request

STREAM_COUNT, REQUEST_COUNT, CLIENT_COUNT, SAMPLE_COUNT = 1000, 100_000, 50, 10
DELTAS_PER_STREAM = 20
PATHS = ("/v1/messages", "/v1/chat/completions", "/v1/responses")


class EchoProvider:
    """A mock provider that echoes each request's tag in the mode that the request specifies."""

    def __init__(self):
        self.stream_barrier = asyncio.Barrier(STREAM_COUNT)

    async def handle_connection(self, reader, writer):
        """Respond to each request on a connection."""
        with closing(writer), suppress(asyncio.IncompleteReadError, OSError):
            while True:
                match = re.search(rb"(\w+) (<\d+>)", (await read_request(reader))[:1000])
                await self.write_response(writer, *(match.groups() if match else (b"plain", b"")))

    async def write_response(self, writer, mode, tag):
        """Write a response that contains `tag`."""
        if mode in (b"plain", b"whole"):
            return writer.write(COMPLETE_RESPONSE.replace(b"Working it out.", tag.ljust(15)))
        if mode == b"unresponsive":
            return None
        writer.write(STREAM_CHUNKS[0] + encode_delta({"content": tag.decode()}))
        if mode == b"concurrent":
            await self.stream_barrier.wait()
        while mode == b"infinite":
            writer.write(encode_delta({"content": "word " * 2000}))
            await writer.drain()
            await asyncio.sleep(0.005)
        for _ in range(DELTAS_PER_STREAM - 1):
            writer.write(encode_delta({"content": tag.decode()}))
            if mode == b"concurrent":
                await asyncio.sleep(0.05)
        return writer.write(STREAM_CHUNKS[-1])


class LoadGenerator:
    """Sends requests. The request index selects the dialect and whether the key has a cap."""

    def __init__(self, session, port):
        self.session, self.port = session, port
        self.counts = Counter()

    def build_request(self, index, mode):
        """Return the path, API key and body of request `index`."""
        path = PATHS[index % 3]
        messages_field, max_tokens_field = (
            ("input", "max_output_tokens") if index % 3 == 2 else ("messages", "max_tokens")
        )
        messages = [{"role": "user", "content": f"{mode} <{index}>"}]
        body = {
            "model": "up,whole",
            "stream": mode != "whole",
            max_tokens_field: 100,
            messages_field: messages,
        }
        return path, CAPPED_API_KEY if index % 2 else API_KEY, json.dumps(body).encode()

    async def send_request(self, index, mode):
        """Send a request and assert that the response has only its own tag."""
        path, key, body = self.build_request(index, mode)
        url = f"http://127.0.0.1:{self.port}{path}"
        async with self.session.post(url, data=body, headers={"x-api-key": key}) as response:
            response_text = await response.text()
        # Responses repeats the whole text in its closing events.
        tags = re.findall(r"<\d+>", response_text.partition("response.output_text.done")[0])
        assert tags == [f"<{index}>"] * (1 if mode == "whole" else DELTAS_PER_STREAM), response_text
        self.counts["answered"] += 1

    async def send_faulty_request(self, index, fault):
        """Send a request as a slow or disconnecting client."""
        mode = {"disconnects before response": "unresponsive", "slow": "quick"}.get(
            fault, "infinite"
        )
        path, key, body = self.build_request(index, mode)
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        head = f"POST {path} HTTP/1.1\r\nx-api-key: {key}\r\ncontent-length: {len(body)}\r\n\r\n"
        writer.write(head.encode() + body[:20])
        await asyncio.sleep(0.05)
        if fault != "disconnects mid-request":
            writer.write(body[20:])
        if fault == "slow":
            await asyncio.sleep(0.2)
            assert b"<%d>" % index in await reader.readuntil(b"\r\n0\r\n\r\n")
        elif fault == "disconnects mid-stream":
            await reader.readuntil(b"word")
        else:
            await asyncio.sleep(0.2)
        writer.transport.abort()
        self.counts[fault] += 1

    async def send_requests(self, indexes):
        """Send one request per index, about 4% of them faulty."""
        faults = (
            "slow",
            "disconnects mid-request",
            "disconnects before response",
            "disconnects mid-stream",
        )
        for index in indexes:
            if index % 97 < len(faults):
                await self.send_faulty_request(index, faults[index % 97])
            else:
                await self.send_request(index, "quick" if index % 5 < 2 else "whole")


def report_resource_usage(gateway, label):
    """Print the memory and descriptor usage, and return the descriptor count."""
    descriptor_count = len(list(Path(f"/proc/{gateway.process.pid}/fd").iterdir()))
    print(
        f"| {label} | {gateway.read_memory_megabytes('VmRSS'):.1f} | {descriptor_count} |",
        flush=True,
    )
    return descriptor_count


async def run_soak_test(gateway, request_count):
    """Run the load and return the number of requests sent."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        load_generator = LoadGenerator(session, gateway.port)
        print("| After | Memory, MB | Open files and sockets |\n|---|---|---|")
        idle_descriptor_count = report_resource_usage(gateway, "the start")
        for start in range(0, request_count, step := request_count // SAMPLE_COUNT):
            indexes = iter(range(start, start + step))
            await asyncio.gather(
                *(load_generator.send_requests(indexes) for _ in range(CLIENT_COUNT))
            )
            report_resource_usage(gateway, f"{start + step:,} requests")
        await asyncio.gather(
            *(load_generator.send_request(index, "concurrent") for index in range(STREAM_COUNT))
        )
        report_resource_usage(gateway, f"{STREAM_COUNT:,} streams at once")
    await asyncio.sleep(35)  # aiohttp closes an idle connection within 30 seconds.
    assert report_resource_usage(gateway, "35 idle seconds") <= idle_descriptor_count
    print(f"\nClients: {dict(load_generator.counts)}")
    return load_generator.counts.total()


def check_ledger(path, request_count):
    """Assert that the ledger has `request_count` rows and no holds."""
    with closing(sqlite3.connect(path)) as ledger:
        rows = dict(ledger.execute("SELECT outcome, count(*) FROM toolwire_requests GROUP BY 1"))
        [(hold_count,)] = ledger.execute("SELECT count(*) FROM toolwire_holds")
    print(f"Ledger: {rows}, and {hold_count} holds")
    assert (sum(rows.values()), hold_count) == (request_count, 0)


def measure_large_requests(gateway):
    """Print the CPU time and peak memory for increasing request sizes."""
    print("\n| Request, MB | CPU, ms | Peak memory, MB |\n|---|---|---|")
    for rounds in (100, 1000, 10_000):
        body = build_request_body("whole", rounds)
        WORKLOADS["large"] = (body, CAPPED_API_KEY, b"23450 * 18%")
        cpu_milliseconds = min(gateway.measure_workload("large", 0.3) for _ in range(3))
        peak_megabytes = gateway.read_memory_megabytes("VmHWM")
        print(f"| {len(body) / 1e6:.1f} | {cpu_milliseconds:.1f} | {peak_megabytes:.0f} |")


async def main(request_count=REQUEST_COUNT):
    """Run the load test and print its tables."""
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    server = await asyncio.start_server(
        EchoProvider().handle_connection, "127.0.0.1", 0, backlog=4096
    )
    upstream_url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    with tempfile.TemporaryDirectory() as name:
        working_directory = Path(name)
        with closing(
            await asyncio.to_thread(GatewayProcess, "toolwire", working_directory, upstream_url)
        ) as gateway:
            await asyncio.sleep(0.5)
            # Add 1 for the startup readiness request.
            check_ledger(
                working_directory / "ledger.sqlite3",
                await run_soak_test(gateway, request_count) + 1,
            )
        with closing(
            await asyncio.to_thread(GatewayProcess, "toolwire", working_directory, upstream_url)
        ) as gateway:
            await asyncio.to_thread(measure_large_requests, gateway)
    await asyncio.sleep(0.1)  # The provider's connections close.


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
