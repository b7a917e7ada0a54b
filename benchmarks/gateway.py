"""Compares the process CPU time of gateways with interleaved samples. Requires Linux and npm."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from http.client import HTTPConnection
from pathlib import Path
from statistics import median, quantiles

from gateway_contenders import API_KEY, CAPPED_API_KEY, ENVIRONMENT, GATEWAY_SETUPS
from gateway_provider import DELTA_COUNT
from peers import DISABLE_TELEMETRY_ENV

SAMPLE_COUNT = 7
SAMPLE_SECONDS = 0.3
WARM_UP_SECONDS = 2.5
JIT_SECONDS = 15
"""Node's JIT keeps optimizing for about the first 10,000 requests."""
STARTUP_SAMPLE_COUNT = 3
LATENCY_SAMPLE_COUNT = 500


def build_request_body(model, rounds=0, stream=False):
    """Return a Messages request of about 1 KB, plus 2 KB per round of history."""
    schema = {"type": "object", "properties": {"expression": {"type": "string"}}}
    tool = {"name": "calculator", "description": "Works out a sum exactly.", "input_schema": schema}
    messages = [{"role": "user", "content": "What is 23,450 times 18%? " * 16}]
    for index in range(rounds):
        call = {"type": "tool_use", "id": f"call_{index}", "name": "calculator"}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": "a line, " * 220}
        messages += [
            {"role": "assistant", "content": [call | {"input": {"expression": f"{index} * 2"}}]},
            {"role": "user", "content": [result]},
        ]
    body = {"model": f"up,{model}", "max_tokens": 1024, "system": "You are careful. " * 16}
    return json.dumps(body | {"messages": messages, "tools": [tool], "stream": stream}).encode()


LAST_DELTA = b" w%d" % (DELTA_COUNT - 1)
WORKLOADS = {
    "1 KB request": (build_request_body("whole"), API_KEY, b"23450 * 18%"),
    "200 KB request": (build_request_body("whole", rounds=100), API_KEY, b"23450 * 18%"),
    "500 deltas at once": (build_request_body("burst", stream=True), API_KEY, LAST_DELTA),
    "500 deltas 1 ms apart": (build_request_body("paced", stream=True), API_KEY, LAST_DELTA),
    "1 KB, under a spend cap and a rate limit": (
        build_request_body("whole"),
        CAPPED_API_KEY,
        b"23450 * 18%",
    ),
}


class GatewayProcess:
    """A running gateway subprocess."""

    def __init__(self, name, working_directory, upstream_url):
        self.name = name
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        command = GATEWAY_SETUPS[name](working_directory, str(self.port), upstream_url)
        discard_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        start_time = time.perf_counter()
        environment = os.environ | DISABLE_TELEMETRY_ENV | ENVIRONMENT
        self.process = subprocess.Popen(
            command, cwd=working_directory, env=environment, **discard_output
        )
        while self.process.poll() is None and time.perf_counter() - start_time < 180:
            with suppress(OSError):
                self.measure_workload("1 KB request", 0)
                self.start_seconds = time.perf_counter() - start_time
                self.idle_megabytes = self.read_memory_megabytes("VmRSS")
                return
            time.sleep(0.005)
        self.close()
        raise RuntimeError(f"{name} did not start")

    def measure_workload(self, workload, seconds):
        """Send requests for `seconds` and return the CPU milliseconds per request."""
        body, key, expected = WORKLOADS[workload]
        headers = {
            "content-type": "application/json",
            "anthropic-version": "2023-06-01",
            "x-api-key": key if self.name == "toolwire" else API_KEY,
        }
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        start_cpu, deadline, request_count = (
            self.read_cpu_seconds(),
            time.perf_counter() + seconds,
            0,
        )
        while not request_count or time.perf_counter() < deadline:
            connection.request("POST", "/v1/messages", body, headers)
            response_body = connection.getresponse().read()
            assert expected in response_body, (self.name, workload, response_body[-500:])
            request_count += 1
        connection.close()
        if seconds:
            time.sleep(0.1)  # Include deferred work, such as ledger writes.
        return (self.read_cpu_seconds() - start_cpu) * 1000 / request_count

    def read_cpu_seconds(self):
        """Return the CPU time that the process has used."""
        # The Linux CPU clock ID of the process and its threads. /proc has only 10 ms resolution.
        return time.clock_gettime((~self.process.pid << 3) | 2)

    def read_memory_megabytes(self, field):
        """Return a memory `field` of /proc/PID/status, in MB."""
        status = Path(f"/proc/{self.process.pid}/status").read_text(encoding="utf-8")
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024

    def close(self):
        """Kill the process."""
        self.process.kill()
        self.process.wait()


def measure_latencies(port, path, body):
    """Return the median and the 99th percentile of sequential requests' durations, in ms."""
    headers = {"content-type": "application/json", "x-api-key": API_KEY}
    connection, durations = HTTPConnection("127.0.0.1", port, timeout=60), []
    for _ in range(LATENCY_SAMPLE_COUNT):
        start_time = time.perf_counter()
        connection.request("POST", path, body, headers)
        assert b"23450 * 18%" in connection.getresponse().read()
        durations.append((time.perf_counter() - start_time) * 1000)
    connection.close()
    return {"p50": median(durations), "p99": quantiles(durations, n=100)[-1]}


def measure_added_latencies(gateways, upstream_port):
    """Return each gateway's latencies, minus the median of a request straight to the upstream."""
    direct_body = WORKLOADS["1 KB request"][0].replace(b"up,whole", b"whole")
    direct = measure_latencies(upstream_port, "/v1/chat/completions", direct_body)["p50"]
    latencies = {
        name: measure_latencies(gateway.port, "/v1/messages", WORKLOADS["1 KB request"][0])
        for name, gateway in gateways.items()
    }
    return {
        (f"Added latency, {rank}", "ms"): {name: x[rank] - direct for name, x in latencies.items()}
        for rank in ("p50", "p99")
    }


def measure_gateways(names=tuple(GATEWAY_SETUPS)):
    """Return one row per workload and peer: {work, unit, toolwire, peer, peer_value}."""
    with ExitStack() as stack:
        working_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        command = [sys.executable, Path(__file__).with_name("gateway_provider.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        provider = stack.enter_context(subprocess.Popen(command, **pipes))
        upstream_port = int(provider.stdout.readline())
        upstream_url = f"http://127.0.0.1:{upstream_port}/v1"
        gateways, startup_times = {}, {name: [] for name in names}
        for name in names * STARTUP_SAMPLE_COUNT:
            if name in gateways:
                gateways[name].close()
            gateways[name] = GatewayProcess(name, working_directory, upstream_url)
            stack.callback(gateways[name].close)
            startup_times[name].append(gateways[name].start_seconds)
        for gateway in gateways.values():
            gateway.measure_workload("1 KB request", JIT_SECONDS)
        measurements = {
            (workload, "ms"): measure_interleaved(gateways, workload) for workload in WORKLOADS
        }
        measurements |= measure_added_latencies(gateways, upstream_port)
        measurements["Idle memory", "MB"] = {
            name: gateway.idle_megabytes for name, gateway in gateways.items()
        }
        measurements["Peak memory", "MB"] = {
            name: gateway.read_memory_megabytes("VmHWM") for name, gateway in gateways.items()
        }
        measurements["Startup to first answer", "s"] = {
            name: median(times) for name, times in startup_times.items()
        }
    return [
        {
            "work": work,
            "unit": unit,
            "toolwire": values["toolwire"],
            "peer": peer,
            "peer_value": values[peer],
        }
        for peer in names[1:]
        for (work, unit), values in measurements.items()
    ]


def measure_interleaved(gateways, workload):
    """Return each gateway's median CPU milliseconds per request."""
    for gateway in gateways.values():
        gateway.measure_workload(workload, WARM_UP_SECONDS)
    samples = [
        {
            name: gateway.measure_workload(workload, SAMPLE_SECONDS)
            for name, gateway in gateways.items()
        }
        for _ in range(SAMPLE_COUNT)
    ]
    return {name: median(sample[name] for sample in samples) for name in gateways}


def main(peers=()):
    """Print the table for `peers`, or for all peers if it is empty."""
    print("| Workload | Toolwire | Peer | Peer's figure | Ratio |\n|---|---|---|---|---|")
    for row in measure_gateways(("toolwire", *peers) if peers else tuple(GATEWAY_SETUPS)):
        toolwire_label, peer_label = (
            f"{row[column]:.3g} {row['unit']}" for column in ("toolwire", "peer_value")
        )
        ratio = row["peer_value"] / row["toolwire"]
        print(f"| {row['work']} | {toolwire_label} | {row['peer']} | {peer_label} | {ratio:.1f}x |")


if __name__ == "__main__":
    main(sys.argv[1:])
