"""Naming a source in messages. A password can be in any part of an address, so only the safe parts are shown."""

import re

_SCHEME = re.compile(r"\s*([a-z][a-z0-9+.-]*):/+", re.IGNORECASE)
_IP = r"\d{1,3}(?:\.\d{1,3}){3}|\[[0-9a-fA-F:]+\]|localhost"
_HOST_AND_PORT = r"((?:{})(?::\d{{1,5}})?)(?=[/?#]|$)"


def may_hold_secret(text: str) -> bool:
    """Say whether text could be an address, or part of a pipeline, rather than a file's name."""
    return bool(re.search(rf":/|:.*@|=|\s!\s|^(?:{_IP})[:/]|^[\w.-]+:\d+/", text, re.DOTALL))


def redacted(text: str) -> str:
    """Return a URL's scheme, host and port, or the names of a pipeline's elements."""
    if " ! " in text:
        elements = [
            re.match(r"\s*([a-z][\w/-]*)(?=[\s,(]|$)", each) for each in re.sub(r'".*"|\'.*\'', "", text).split(" ! ")
        ]
        return " ! ".join(element[1] if element else "***" for element in elements)
    scheme = _SCHEME.match(text)
    prefix, rest = (f"{scheme[1]}://", text[scheme.end() :]) if scheme else ("", text)
    # An @ past the first slash ends either a password or part of a query. Then only an IP address is surely the host.
    is_plain = not re.search(r"[/?#].*@", rest, re.DOTALL) and bool(scheme or "@" in rest)
    pattern = _HOST_AND_PORT.format(rf"{_IP}|[\w.-]+" if is_plain else _IP)
    host = re.search(rf"(?:^|@){pattern}", rest)
    return prefix + (host[1] + "/***" * bool(rest[host.end() :].strip("/")) if host else "***")
