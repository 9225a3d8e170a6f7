"""Every step of docs/support-agent.md, in a temporary copy of this folder. Usage: python run.py"""

import contextlib
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from string import Template

_PATIENCE = 60
"""Seconds for a server to start."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Shell:
    def __init__(self, folder):
        self.folder, self.ports = folder, {}

    def words(self, command):
        program, *rest = shlex.split(Template(command).substitute(self.ports))
        return [sys.executable, *(["-m", program] if program == "refraction" else []), *rest]

    def run(self, command, typed=""):
        print(f"\n$ {command}", flush=True)
        subprocess.run(self.words(command), cwd=self.folder, input=typed, text=True, check=True)

    @contextlib.contextmanager
    def serving(self, command, variable):
        """Run a server on a free port, which commands know by this variable."""
        self.ports[variable] = port = free_port()
        print(f"\n$ {command} &", flush=True)
        with subprocess.Popen(self.words(command), cwd=self.folder) as server:
            try:
                deadline = time.monotonic() + _PATIENCE
                while not is_open(port):
                    if server.poll() is not None or time.monotonic() > deadline:
                        sys.exit(f"This did not start: {command}")
                    time.sleep(0.05)
                yield
            finally:
                server.terminate()


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main(shell):
    serve = "refraction serve --upstream http://127.0.0.1:$MODEL_PORT --port $PORT --policy policy.yaml --quiet"
    today = "python agent.py http://127.0.0.1:$PORT today.txt"
    with shell.serving("python model.py $MODEL_PORT", "MODEL_PORT"):
        shell.run("python agent.py http://127.0.0.1:$MODEL_PORT last_week.txt --log logs.jsonl")
        shell.run("refraction learn logs.jsonl --catalog shop:TOOLS --draft draft.yaml")
        shell.run("refraction policy check policy.yaml --catalog shop:TOOLS")
        shell.run("refraction policy test policy.yaml --catalog shop:TOOLS --strict")
        shell.run("refraction analyze logs.jsonl --catalog shop:TOOLS --policy policy.yaml")
        with shell.serving(f"{serve} --mode probe --ledger sqlite:///probe.db --audit probe.jsonl", "PORT"):
            shell.run(today)
        shell.run("refraction analyze probe.jsonl")
        with shell.serving(f"{serve} --ledger sqlite:///ledger.db --audit audit.jsonl", "PORT"):
            shell.run(today, typed="y\nn\n")
            print("\n$ curl http://127.0.0.1:$PORT/metrics")
            with urllib.request.urlopen(f"http://127.0.0.1:{shell.ports['PORT']}/metrics") as metrics:
                print(*(line for line in metrics.read().decode().splitlines() if "_total{" in line), sep="\n")
        shell.run("refraction ledger list --ledger sqlite:///ledger.db")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Shell(shutil.copytree(Path(__file__).parent, Path(temporary, "support_agent"))))
