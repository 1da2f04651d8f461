"""Lets huggingface_hub send only requests that read, whichever of its functions sends them.

The check is in the HTTP clients' classes, since the library doesn't always use its own session.
Other code's requests through those classes are left alone.
"""

from __future__ import annotations

import functools
import re
import sys
from types import FrameType
from typing import Any, NoReturn
from urllib.parse import urlsplit

from .. import events, imports
from . import HeldBack

# Only the oldest models and data sets have a name with no owner in it.
_PATHS_INFO = re.compile(
    r"/api/(\w+/[^/]+|models|datasets)/[^/]+/paths-info/[^/]+$|/api/buckets/[^/]+/[^/]+/paths-info$"
)
#: The attribute that marks a session as the library's, for when other code borrows it.
_MARK = "_memfit_hub_session"


def mention() -> None:
    events.caveat("writes_discarded", "nothing was pushed to or changed on the Hugging Face Hub")


def guard_sessions(http: Any) -> None:
    for name in ("get_session", "get_async_session"):
        if hasattr(http, name):
            setattr(http, name, _marking(getattr(http, name)))
    # The library's version 0 uses requests and aiohttp, 1 uses httpx, and 2 uses httpx2.
    imports.when_imported("requests.sessions", _guard_requests)
    imports.when_imported("aiohttp.client", _guard_aiohttp)
    imports.when_imported("httpx._client", _guard_httpx)
    imports.when_imported("httpx2._client", _guard_httpx)


def _marking(real: Any) -> Any:
    @functools.wraps(real)
    def get(*arguments: Any, **options: Any) -> Any:
        session = real(*arguments, **options)
        setattr(session, _MARK, True)
        return session

    return get


def _guard_requests(module: Any) -> None:
    module.Session.send = _checking(module.Session.send)


def _guard_httpx(module: Any) -> None:
    module.Client.send = _checking(module.Client.send)
    real = module.AsyncClient.send

    @functools.wraps(real)
    async def send(self: Any, request: Any, *arguments: Any, **options: Any) -> Any:
        _check(self, request.method, request.url, request)
        return await real(self, request, *arguments, **options)

    module.AsyncClient.send = send


def _checking(real: Any) -> Any:
    @functools.wraps(real)
    def send(self: Any, request: Any, *arguments: Any, **options: Any) -> Any:
        _check(self, request.method, request.url, request)
        return real(self, request, *arguments, **options)

    return send


def _guard_aiohttp(module: Any) -> None:
    real = module.ClientSession._request

    @functools.wraps(real)
    async def request(self: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        _check(self, method, str_or_url, None)
        return await real(self, method, str_or_url, **options)

    module.ClientSession._request = request


def _check(session: Any, method: str, url: Any, request: Any) -> None:
    if getattr(session, _MARK, False) or _is_called_by_the_library():
        parts = urlsplit(str(url))
        if not _only_reads(method.upper(), parts.path, request):
            # The rest of the URL may hold a password or a signature.
            _refuse(f"{method.upper()} {parts.hostname}{parts.path}")


def _is_called_by_the_library() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith("huggingface_hub."):
            return True
        frame = frame.f_back
    return False


def _only_reads(method: str, path: str, request: Any) -> bool:
    if method in ("GET", "HEAD", "OPTIONS"):
        return "/xet-write-token" not in path
    if method == "POST" and path.endswith("/oauth/token"):
        # Exchanging a CI job's identity for a token changes nothing. Refreshing a token can revoke
        # the one on the user's disk, which a dry run can't replace.
        return b"token-exchange" in getattr(request, "content", b"")
    return method == "POST" and _PATHS_INFO.search(path) is not None


def _refuse(call: str, *arguments: Any, **options: Any) -> NoReturn:
    mention()
    raise HeldBack(call)


def guard_xet(xet: Any) -> None:
    """hf_xet sends its requests from native code, so its ways to start an upload are replaced."""
    for name in dir(xet):
        if name.startswith("upload"):
            setattr(xet, name, functools.partial(_refuse, f"hf_xet.{name}"))
    if not hasattr(xet, "XetSession"):
        return
    real = xet.XetSession

    class XetSession:
        def __init__(self, *arguments: Any, **options: Any) -> None:
            self._real = real(*arguments, **options)

        def __getattr__(self, name: str) -> Any:
            if "upload" in name:
                return functools.partial(_refuse, f"XetSession.{name}")
            return getattr(self._real, name)

    xet.XetSession = XetSession
