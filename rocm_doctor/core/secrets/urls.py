"""Hide the secrets in a URL: its login, the values of its query, and a token among its folders."""

import re

from rocm_doctor.core.secrets.names import HIDDEN

_LOGIN = re.compile(r"""(?<=://)(?:[^/\s"]+|[\w.%-]{1,80}:(?!\d+/)[^\s@'":]{1,200})(?=@)""")
_REFERENCE = r"(?:\$\{\w+(?::\?)?\}|\$[A-Z_]+|\{\w+\})"
_OPEN_LOGIN = re.compile(rf"git|(?:(?:{_REFERENCE}|[\w-]+):)?{_REFERENCE}")
_PATH = re.compile(r"(https?://[^/\s'\"]+)(/[^\s'\"<>?#]*)")
# Their paths hold hashes and the names of repositories, and never a token.
_PUBLIC_HOST = re.compile(
    r"[/.@](?:(?:github|githubusercontent|amd)\.com|huggingface\.co|(?:pythonhosted|pytorch)\.org)$"
)
# A server's error may give the path and the query alone.
_QUERY = re.compile(r"""(?<=[\w/*])\?(?:(?<=/\?)|(?=[\w.%-]{1,80}=))[^\s'"<>#`)，。]*[^\s'"<>#`)，。.,:;]""")
_OPEN_PARAMETER = (
    r"(?i)(?:download|revision|rev|ref|branch|tag|version|format|page|limit|offset|length|recursive|expand|dataset"
    r"|config|split|filepath|filename|lang|view|tab|subdirectory|rank|world_size|utm_\w+)=.*"
    rf"|[^=]*=(?:true|false|\d|{_REFERENCE})?"
)
# Whoever has a webhook's path can post to it. A client's error gives that path without its host.
_WEBHOOK = re.compile(
    r"(hooks\.slack(?:-gov)?\.com\\?/\w+\\?/|/services/(?=T[A-Z\d]+/B[A-Z\d]+/)|/open-apis/bot/(?:v\d/)?hook/"
    r"|/flow/api/trigger-webhook/|/api/(?:v\d+/)?webhooks/(?=\d+/)|\.office\.com/webhook\w*/|/bot(?=\d+(?::|%3A)))"
    r"(?:[\w:%@-]|\\?/)+",
    re.ASCII,
)
_PROXY_LOGIN = re.compile(r"""((?i:proxy)[ =]['"]?)[\w.%\\-]{1,80}:(?!//)[^\s'"]{1,200}(?=@)""")
_LONGEST_NAME = 200


def hide_in_urls(text: str) -> str:
    text = _WEBHOOK.sub(rf"\1{HIDDEN}", text)
    if "@" in text:
        text = _PROXY_LOGIN.sub(lambda login: login[0] if "$" in login[0] else login[1] + HIDDEN, text)
    if "://" in text:
        text = _LOGIN.sub(lambda login: login[0] if _OPEN_LOGIN.fullmatch(login[0]) else HIDDEN, text)
        text = _PATH.sub(_hide_in_path, text)
    return _QUERY.sub(lambda query: "?" + "&".join(map(_hide_parameter, query[0][1:].split("&"))), text)


def _hide_parameter(parameter: str) -> str:
    """A private index takes its token under any name, so only those that are known to be harmless are shown."""
    name, equals, _value = parameter.partition("=")
    if not parameter or re.fullmatch(_OPEN_PARAMETER, parameter):
        return parameter
    return f"{name}={HIDDEN}" if equals else HIDDEN


def _hide_in_path(url: re.Match[str]) -> str:
    if _PUBLIC_HOST.search(url[1]):
        return url[0]
    path = re.sub(r"(?<=/t/)[^/]+|(?<=/token/)[^/]+", HIDDEN, url[2])
    return url[1] + re.sub(r"[^/&=]+", lambda word: HIDDEN if _looks_like_token(word[0]) else word[0], path)


def _looks_like_token(word: str) -> bool:
    if len(word) >= _LONGEST_NAME or re.fullmatch(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", word):
        return True
    if re.fullmatch(r"[\w-]+", word) and re.search(r"(?i)^\w*(tok(en)?|secret|key)[-_]\w*\d", word):
        return True
    runs = [] if re.search(r"\.\w{1,8}$", word) else re.findall(r"[A-Za-z0-9]{12,}", word)
    return any(
        len(re.findall(r"[a-z]+|[A-Z]+|[0-9]+", run)) >= max(4, len(run) // 6) and not run.istitle() for run in runs
    )
