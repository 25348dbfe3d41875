"""Object store servers for the system tests. They listen on loopback only, and send no telemetry."""

import base64
import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pyarrow.fs as pafs
import pytest

from tests.support.environment import REPOSITORY_ROOT

S3_REGION = "us-east-1"
# The permissions of each identity. Its access key is its name, and its secret key is `get_secret_key(name)`.
S3_IDENTITIES = {
    "machine": ["Admin", "Read", "Write", "List"],
    "analyst": ["List", "Read:public", "Write:public"],
}
AZURE_ACCOUNT, AZURE_KEY = "testaccount", base64.b64encode(b"a key for tests").decode()
STARTUP_TIMEOUT_SECONDS = 120


def get_secret_key(identity):
    return f"{identity}-secret"


def find_free_ports(port_count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(port_count)]
        return [server_socket.getsockname()[1] for server_socket in sockets]


@contextmanager
def run_server(command, directory, check_ready):
    """Run `command` until the context ends. It is ready once `check_ready` raises no `OSError`."""
    log_path, deadline = directory / "server.log", time.monotonic() + STARTUP_TIMEOUT_SECONDS
    with log_path.open("w") as log, subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as server:
        try:
            while True:
                assert server.poll() is None, log_path.read_text()
                assert time.monotonic() < deadline, log_path.read_text()
                try:
                    check_ready()
                    break
                except OSError:
                    time.sleep(0.3)
            yield
        finally:
            server.kill()


@contextmanager
def serve_s3(directory, buckets=("bucket",)):
    """Run SeaweedFS, and point the `AWS_` variables at it as `machine`. Yields the endpoint and a client."""
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": get_secret_key(name)}], "actions": actions}
        for name, actions in S3_IDENTITIES.items()
    ]
    (directory / "identities.json").write_text(json.dumps({"identities": identities}))
    ports = find_free_ports(8)
    port_flags = [
        f"-{service}.port{suffix}" for service in ("s3", "master", "volume", "filer") for suffix in ("", ".grpc")
    ]
    command = [
        shutil.which("weed") or REPOSITORY_ROOT / ".venv-s3/bin/weed",
        "server",
        "-s3",
        "-s3.config=identities.json",
    ]
    command += ["-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-volume.max=50", "-master.volumeSizeLimitMB=64"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0"]
    command += [f"{flag}={port}" for flag, port in zip(port_flags, ports, strict=True)]
    endpoint = f"http://127.0.0.1:{ports[0]}"
    variables = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "machine",
        "AWS_SECRET_ACCESS_KEY": get_secret_key("machine"),
        "AWS_DEFAULT_REGION": S3_REGION,
        "AWS_REGION": S3_REGION,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        client = pafs.S3FileSystem(
            endpoint_override=endpoint,
            region=S3_REGION,
            access_key="machine",
            secret_key=get_secret_key("machine"),
            allow_bucket_creation=True,
        )
        with run_server(command, directory, lambda: [client.create_dir(bucket) for bucket in buckets]):
            yield endpoint, client


@contextmanager
def serve_azure(directory):
    """Run Azurite's blob service, whose namespace is flat, with the container `container`. Yields a client."""
    (port,) = find_free_ports(1)
    command = [shutil.which("azurite-blob") or REPOSITORY_ROOT / ".venv-azurite/node_modules/.bin/azurite-blob"]
    command += ["--blobHost", "127.0.0.1", "--blobPort", str(port), "--location", ".", "--silent"]
    command += ["--disableTelemetry", "--skipApiVersionCheck"]
    client = pafs.AzureFileSystem(
        AZURE_ACCOUNT,
        account_key=AZURE_KEY,
        blob_storage_authority=f"127.0.0.1:{port}",
        dfs_storage_authority=f"127.0.0.1:{port}",
        blob_storage_scheme="http",
        dfs_storage_scheme="http",
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AZURITE_ACCOUNTS", f"{AZURE_ACCOUNT}:{AZURE_KEY}")
        with run_server(command, directory, lambda: socket.create_connection(("127.0.0.1", port)).close()):
            client.create_dir("container")
            yield client
