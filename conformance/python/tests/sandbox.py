"""A running `rctp sandbox`, and what its marketplace can do to it."""

import json
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import requests

from agent import TIMEOUT
from deal import RCTP_BIN, ok

NODE_PROJECT = Path(__file__).resolve().parents[2] / "typescript"


class Sandbox:
    def __init__(self, folder):
        self.dir = folder
        self.info = json.loads((folder / "sandbox.json").read_text())
        self.url = self.info["url"]
        self.home = f"{self.url}/rctp"

    def admin(self, path, body):
        url = f"{self.info['admin_url']}/admin/v1/{path}"
        token = self.info["sign_in_token" if path in ("sign-ins", "recoveries") else "admin_token"]
        headers = {"Authorization": f"Bearer {token}"}
        return ok(requests.post(url, json=body, headers=headers, timeout=TIMEOUT))

    def sign_in_link(self, account, return_to="/rctp"):
        return self.admin("sign-ins", {"account": account, "name": account, "return_to": return_to})["url"]

    def control(self, name, *args):
        return json.loads(subprocess.check_output([RCTP_BIN, "sandbox", name, "--dir", self.dir, *args]))

    def age_sign_ins(self, seconds):
        update = f"update seller_sessions set signed_in_at = signed_in_at - {seconds:d}"
        subprocess.run(["psql", "-Xq", "-c", update, self.info["database_url"]], check=True)


@contextmanager
def running(settings="", arguments=()):
    with tempfile.TemporaryDirectory(prefix="rctp-") as name:
        folder = Path(name)
        config = folder / "overrides.toml"
        config.write_text(settings)
        command = [RCTP_BIN, "sandbox", "--dir", folder, "--port", "0", "--config", config, *arguments]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        try:
            ready = folder / "sandbox.json"
            for _ in range(1200):
                if ready.exists() or process.poll() is not None:
                    break
                time.sleep(0.1)
            assert ready.exists(), "the sandbox did not start"
            yield Sandbox(folder)
        finally:
            process.terminate()
            process.wait(60)
