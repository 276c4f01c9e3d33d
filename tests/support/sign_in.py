"""An OpenID provider that a kube-apiserver can trust, and the real oauth2-proxy, both on loopback."""

import contextlib
import socket
import threading
import time
import warnings

import jinja2
import werkzeug.serving

from tests.support.authorities import Certificate
from tests.support.control_plane import Daemon, conda_programs

with warnings.catch_warnings(record=True):  # it uses a part of Authlib that is deprecated
    import oidc_provider_mock

CLIENT_ID, PREFIX = "kubernetes", "oidc:"


def serving_files(folder):
    """An authority, and a certificate for 127.0.0.1 with its key."""
    authority = Certificate("authority", signs=True)
    leaf = Certificate("server", authority)
    files = [folder / name for name in ("authority.crt", "server.crt", "server.key")]
    for file, content in zip(files, (authority.pem, leaf.pem, leaf.key), strict=True):
        file.write_bytes(content)
    return files


class _Quiet(werkzeug.serving.WSGIRequestHandler):
    def log(self, *_):
        pass


class Provider(contextlib.AbstractContextManager):
    """It signs in whoever types a name."""

    def __init__(self, folder):
        self.authority, self.certificate, self.key = serving_files(folder)
        self._app = app = oidc_provider_mock.app()
        app.wsgi_app = app.wsgi_app.app  # without the debugger
        # Its own page loads a remote style, and leaves the browser to ask for an icon that is not there.
        plain = jinja2.DictLoader({"_base.html": '<link rel="icon" href="data:,">{% block content %}{% endblock %}'})
        app.jinja_loader = jinja2.ChoiceLoader([plain, app.jinja_loader])
        tls = str(self.certificate), str(self.key)
        self._server = werkzeug.serving.make_server("127.0.0.1", 0, app, True, request_handler=_Quiet, ssl_context=tls)
        self.url = f"https://127.0.0.1:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self._server.shutdown()

    def add_user(self, name, groups=(), seconds=None):
        """Their ID tokens expire so many `seconds` from now."""
        claims = {"email": name, "groups": list(groups)} | ({"exp": int(time.time()) + seconds} if seconds else {})
        assert self._app.test_client().put(f"/users/{name}", json=claims).status_code == 204

    @property
    def api_server_flags(self):
        return {
            "oidc-issuer-url": self.url,
            "oidc-ca-file": self.authority,
            "oidc-client-id": CLIENT_ID,
            "oidc-username-claim": "email",
            "oidc-username-prefix": PREFIX,
            "oidc-groups-claim": "groups",
            "oidc-groups-prefix": PREFIX,
        }


class Oauth2Proxy(Daemon, contextlib.AbstractContextManager):
    """`args` make it listen on `port`."""

    def __init__(self, provider, port, args, environment):
        program = conda_programs("oauth2-proxy-7.15", "oauth2-proxy 7.15.*") / "oauth2-proxy"
        settings = [f"{name}={value}" for name, value in (environment | {"SSL_CERT_FILE": provider.authority}).items()]
        super().__init__(["env", *settings, program, *args], provider.authority.with_name(f"oauth2-proxy-{port}.log"))
        self.wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)

    def __exit__(self, *_):
        self.stop()
