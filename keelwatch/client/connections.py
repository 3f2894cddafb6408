"""A pool of connections to one server.

It is httpcore's, the layer under httpx. The rest of httpx would add 3 MB to the plain install, for little that is used.
"""

import ipaddress
import urllib.request
from urllib.parse import SplitResult, unquote, urlsplit

import httpcore2

NO_ANSWER = (httpcore2.TimeoutException, httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.ProxyError)
"""What a request raises if the server cannot be reached, or breaks off."""


def pool_for(url: SplitResult) -> httpcore2.ConnectionPool:
    return httpcore2.ConnectionPool(proxy=_proxy_for(url), max_connections=100, keepalive_expiry=4)


def _proxy_for(url: SplitResult) -> httpcore2.Proxy | None:
    """As HTTPS_PROXY and the like say. A proxy cannot reach this machine, and should not see its prompts."""
    proxies = {} if _is_loopback(url.hostname or "") else urllib.request.getproxies()
    named = proxies.get(url.scheme) or proxies.get("all")
    if not named or urllib.request.proxy_bypass(url.netloc):
        return None
    proxy = urlsplit(named if "://" in named else f"http://{named}")
    login = (unquote(proxy.username).encode(), unquote(proxy.password or "").encode()) if proxy.username else None
    return httpcore2.Proxy(f"{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}", auth=login)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
