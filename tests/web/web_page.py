"""Starts `gpuyard web` for tests and benchmarks."""

import http.client
import json
import subprocess
import urllib.parse

from harness import BIN


class WebPage:
    """A `gpuyard web` process on a free loopback port. `tls` is the client's SSL context."""

    def __init__(self, address, *flags, tls=None, env=None):
        words = [BIN / "gpuyard", "web", "--address", address, *flags]
        if "--listen" not in flags:
            words += ["--listen", "127.0.0.1:0"]
        if env is None:
            words.append("--no-open")
        self.process = subprocess.Popen(
            [str(word) for word in words], stdout=subprocess.PIPE, text=True, env=env
        )
        self.url = self.process.stdout.readline().split()[-1]
        parts = urllib.parse.urlsplit(self.url)
        self.port, self.tls = parts.port, tls
        self.token = urllib.parse.parse_qs(parts.query)["token"][0]

    def request(self, path, form=None, **headers):
        """Sends no token. Gives the response, with its bytes as `body`."""
        if self.tls:
            connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls)
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.port)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if form is not None:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
            form = urllib.parse.urlencode(form)
        try:
            connection.request("GET" if form is None else "POST", path, form, headers)
            response = connection.getresponse()
            response.body = response.read()
            return response
        finally:
            connection.close()

    def api(self, path, form=None, status=200, **headers):
        """Gives the JSON, or its error if that is expected."""
        response = self.request(
            f"/api/{path}", form, Authorization=f"Bearer {self.token}", **headers
        )
        assert response.status == status, response.body
        answer = json.loads(response.body)
        return answer if status == 200 else answer["error"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            assert self.process.wait(60) == 0
        finally:
            self.process.kill()
            self.process.stdout.close()
