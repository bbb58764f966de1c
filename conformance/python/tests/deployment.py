"""What docs/rollout.md has a marketplace set up: certificates, a database, and `rctp serve`."""

import os
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from deal import RCTP_BIN
from shop import Gateway


def until(condition, what):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


class Authority:
    """A new authority, and its certificate for localhost."""

    def __init__(self, folder):
        self.ca, self.cert, self.key = folder / "ca.pem", folder / "fullchain.pem", folder / "privkey.pem"
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        for options in [
            f"-subj /CN={folder.name} -keyout ca.key -out ca.pem -addext keyUsage=critical,keyCertSign",
            "-subj /CN=localhost -CA ca.pem -CAkey ca.key -keyout privkey.pem -out fullchain.pem"
            " -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
        ]:
            subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        return context


@contextmanager
def postgres():
    """Gives the URL of an empty database. Postgres will not run as root."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    assert found, "these tests need Postgres's `initdb`"
    programs, user = Path(found).resolve().parent, "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="rctp-") as data:
        if user:
            shutil.chown(data, user)

        def run(program, *args):
            subprocess.run([programs / program, "-D", data, *args], cwd=data, user=user, check=True)

        run("initdb", "--username=rctp", "--auth=trust", "--no-sync", "--encoding=UTF8", "--no-locale")
        [port] = free_ports(1)
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {data}")
        try:
            yield f"postgres://rctp@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


class Deployment:
    def __init__(self, folder, database_url, authority, shop_url):
        self.folder = folder
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("RCTP_")}
        self.env["RCTP_DATABASE_URL"] = database_url
        port, admin_port = free_ports(2)
        self.url = f"https://localhost:{port}"
        self.rctp(
            *("init", "--public-url", self.url, "--upstream", shop_url),
            *("--name", "Example Market", "--sign-in-url", f"{shop_url}/agents/sign-in"),
        )
        self.edit('"127.0.0.1:8081"', f'"127.0.0.1:{admin_port}"')
        self.add("upstream", ca_file=authority.ca, item_lookup_url=f"{shop_url}/rctp/items")
        self.add("admin", webhook_url=f"{shop_url}/rctp/webhook")
        tls = f'[tls]\ncert_file = "{authority.cert}"\nkey_file = "{authority.key}"\n'
        self.edit("\n[upstream]\n", f"\n{tls}\n[upstream]\n")
        secret_files = ("admin-token", "sign-in-token", "upstream-secret")
        secrets = [(folder / "secrets" / name).read_text() for name in secret_files]
        self.gateway = Gateway(self.url, f"http://127.0.0.1:{admin_port}", *secrets)

    def edit(self, old, new):
        file = self.folder / "rctp.toml"
        assert file.read_text().count(old) == 1
        file.write_text(file.read_text().replace(old, new))

    def add(self, table, **settings):
        lines = "".join(f'{name} = "{value}"\n' for name, value in settings.items())
        self.edit(f"\n[{table}]\n", f"\n[{table}]\n{lines}")

    def start(self, *args, **options):
        command = [Path(shutil.which(RCTP_BIN) or RCTP_BIN).resolve(), *args]
        return subprocess.Popen(command, cwd=self.folder, env=self.env, stderr=subprocess.STDOUT, **options)

    def rctp(self, *args, status=0):
        process = self.start(*args, stdout=subprocess.PIPE, text=True)
        output, _ = process.communicate()
        assert process.returncode == status, output
        return output

    @contextmanager
    def serving(self):
        log = self.folder / "serve.log"
        with log.open("w") as file:
            process = self.start("serve", stdout=file)
        try:
            until(lambda: '"ready"' in log.read_text() or process.poll() is not None, "the gateway")
            assert process.poll() is None, log.read_text()
            yield
        finally:
            process.terminate()
            process.wait(70)
