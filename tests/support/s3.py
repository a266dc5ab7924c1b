"""moto's S3 on loopback, with a hook that sees each request first."""

import logging
import threading
from contextlib import contextmanager

import boto3
import psutil
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

SLOW_DOWN = Response("<Error><Code>SlowDown</Code><Message>Slow down.</Message></Error>", 503, mimetype="text/xml")
DENIED = Response("<Error><Code>AccessDenied</Code><Message>Denied.</Message></Error>", 403, mimetype="text/xml")


class S3:
    def __init__(self):
        self.moto, self.hook = create_backend_app("s3"), None
        self.server = make_server("127.0.0.1", 0, self.handle_request, threaded=True)
        self.current = threading.local()
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        self.client = boto3.client(
            "s3", "us-east-1", endpoint_url=self.url, aws_access_key_id="key", aws_secret_access_key="secret"
        )

    def handle_request(self, environment, start_response):
        request, hook = Request(environment), self.hook
        self.current.port = int(environment["REMOTE_PORT"])
        if response := hook and hook(request.method, request.path.removeprefix("/bucket/")):
            request.get_data()
        return (response or self.moto)(environment, start_response)

    @contextmanager
    def install_hook(self, hook):
        """`hook(method, key)` may return a response that replaces moto's."""
        self.hook = hook
        try:
            yield
        finally:
            self.hook = None

    def get_client_process(self):
        """In a hook, return the process that sent the request."""
        connections = (
            each for each in psutil.net_connections("tcp") if each.raddr and each.raddr[1] == self.server.port
        )
        return psutil.Process(next(each.pid for each in connections if each.laddr[1] == self.current.port))

    def put_object(self, key, content):
        self.client.put_object(Bucket="bucket", Key=key, Body=content)

    def get_object(self, key):
        return self.client.get_object(Bucket="bucket", Key=key)["Body"].read()

    def list_keys(self, prefix):
        objects = self.client.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])
        return [each["Key"] for each in objects if not each["Key"].endswith("/")]

    def download_prefix(self, prefix, directory):
        for key in self.list_keys(f"{prefix}/"):
            (path := directory / key.removeprefix(f"{prefix}/")).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.get_object(key))
        return directory


def create_barrier_hook(*parts):
    """Return an S3 hook that blocks the first upload whose key contains each of `parts` until all have arrived."""
    barrier, waiting = threading.Barrier(len(parts)), set(parts)

    def hook(method, key):
        for part in parts:
            if method == "PUT" and part in key and key.endswith(".parquet") and part in waiting:
                waiting.discard(part)
                barrier.wait(120)
                hook.is_open = True

    hook.is_open = False
    return hook


@contextmanager
def serve_s3():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = S3()
    threading.Thread(target=s3.server.serve_forever, daemon=True).start()
    s3.client.create_bucket(Bucket="bucket")
    try:
        yield s3
    finally:
        s3.server.shutdown()
