"""llama.cpp's server, on a loopback port. It is a child of this process, so it is paused and ended with it."""

import json
import socket
import subprocess
import time
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import numpy as np

from benchmarks.contestants import CONTESTANTS

opener = build_opener(ProxyHandler({}))


def start_server(path, threads):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -t {threads} -c 512 -np 1 --cache-ram 0 --log-disable".split()
    server = subprocess.Popen([CONTESTANTS["llama_cpp"].program, "--model", path, *options])
    while server.poll() is None:
        try:
            opener.open(f"http://127.0.0.1:{port}/health").close()
            return f"http://127.0.0.1:{port}"
        except URLError:
            time.sleep(0.02)
    raise RuntimeError(f"llama-server ended with status {server.returncode}")


def prepare(row, inputs, threads):
    address = start_server(row.path, threads)
    request = {
        "prompt": list(row.prompt),
        "n_predict": row.new_tokens,
        "samplers": ["top_k"],
        "top_k": 1,
        "cache_prompt": False,
        "return_tokens": True,
    }

    def call():
        with opener.open(f"{address}/completion", json.dumps(request).encode()) as reply:
            return np.array(json.load(reply)["tokens"])

    return call
