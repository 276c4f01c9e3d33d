"""Which proxy leads to the API server, by kubectl's rules."""

import contextlib
import ipaddress
import urllib.request

from yarl import URL

from kwota.errors import KwotaError


def proxy_for(server: str, proxy_url: str | None) -> str | None:
    """The kubeconfig's `proxy-url`, or else what HTTPS_PROXY and NO_PROXY say."""
    url, setting = URL(server), "proxy-url"
    if not proxy_url:
        variables, setting = urllib.request.getproxies_environment(), f"{url.scheme.upper()}_PROXY"
        proxy_url = variables.get(url.scheme)
        if not proxy_url or _is_exempt(url, variables.get("no", "")):
            return None
    scheme, separator, _ = proxy_url.partition("://")
    if not separator:
        return f"http://{proxy_url}"
    if scheme not in ("http", "https"):  # the whole URL may hold a password
        raise KwotaError(f"{setting}: {scheme} proxies are not supported; use an HTTP proxy, or forward a port")
    return proxy_url


def _is_exempt(url: URL, no_proxy: str) -> bool:
    entries = [entry.strip().lower() for entry in no_proxy.split(",")]
    host = url.host or ""
    if host == "localhost" or "*" in entries:
        return True
    with contextlib.suppress(ValueError):  # it is a name
        address = ipaddress.ip_address(host)
        if address.is_loopback or any(_is_in_range(address, entry) for entry in entries):
            return True
    return any(_names(entry, place) for entry in entries if entry for place in (host, f"{host}:{url.port}"))


def _is_in_range(address: ipaddress.IPv4Address | ipaddress.IPv6Address, entry: str) -> bool:
    try:
        return address in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return False


def _names(entry: str, place: str) -> bool:
    """A domain stands for its subdomains too, and with a leading dot for those alone."""
    return place == entry or place.endswith(f".{entry.removeprefix('*').removeprefix('.')}")
