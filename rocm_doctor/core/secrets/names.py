"""Judge whether a value is a secret by the name that it is given. In this field most tokens and keys are none."""

import re
from typing import Literal

HIDDEN = "****"
# How a name must end to be worth judging.
ENDING = (
    r"(?i:token|key|key[_-]?id|pass(?:word|wd|phrase)?|pwd|secret|credentials?|cookie|auth(?:orization)?|pat|[_-][as]k)"
)

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ALWAYS = re.compile(
    r"(?:password|passwd|passphrase|secret|credentials?|cookie|authorization|access ?key ?id"
    r"|\b(?:db|user|smtp|mail|proxy|admin|root|ssh|redis|mysql|registry) ?(?:pass|pwd)|\b(?:github|gh|gitlab) pat"
    r"|\b(?:oss|obs|cos|bos|tos|s3|aws|qianfan|volc|access|secret) [as]k"
    r"|(?:api|access|secret|auth) ?(?:key|token)"
    r"|\b(?:private|session|security|refresh|bearer|oauth|licen[cs]e|account|subscription|app|master|client|service"
    r"|bot|sas|sdk|login|hf|hub|huggingface|face|modelscope|wandb|swanlab|comet|neptune|mlflow|kaggle|ngc|openai"
    r"|anthropic|gemini|github|gh|gitlab|pypi|slack|jupyter|aws|azure) ?(?:key|token))$"
)
# The word before "token" or "key" where that is a part of a vocabulary, or a field of the data.
_OF_THE_DATA = (
    r"[be]o[acistv]|pad|padding|unk|unknown|sep|cls|mask|special|stop|start|end|begin|think|turn|next|last|first|new"
    r"|per|max|min|num|n|one|image|audio|video|vision|text|labels?|inputs?|outputs?|prompt|response|answer|question"
    r"|instruction|completion|chosen|rejected|content|role|messages?|conversations?|assistant|system|target|source"
    r"|placeholder|prefix|suffix|column|field|data|dataset|split|metric|loss|sort|cache|state|dict|config|weight"
    r"|primary|foreign|partition|group|index|missing|unexpected|public|query|rope|rng|prng"
)
_NO_VALUE = (
    r"(?i)none|null|nil|true|false|yes|no|on|off|str|bool|\.{3}|…|\*+|\d+(?:\.\d+)+[\w+.]*"
    r"|\$(?:[{(].*|(?-i:[A-Z_][A-Z\d_]*|[a-z_]+|\d))|\{[^}]*\}+|\{\{.*|\{[\w.]+[\[(].*|<.*>|%\(?\w*\)?s|%\w+%"
    r"|(?:~|\.{1,2})/.*|/[a-z]+(?:/[\w.$-]+)+|[\w./-]+\.(?:json|pem|txt|ya?ml|py|sh|key)"
)
_PLAIN = re.compile(r"[\w.~+/=:@!#%*-]+", re.ASCII)

Certainty = Literal["always", "mostly", "seldom", "never"]


def certainty(name: str) -> Certainty:
    """Say how often the value of a keyword, flag, header or variable of this name is a secret."""
    words = [word.lower() for word in _WORD.findall(name)]
    before, last = ["", "", *words][-2:]
    if _ALWAYS.search(" ".join(words)):
        return "seldom" if name.startswith(("--use", "--no", "--ask")) else "always"  # Those flags take no value.
    if last not in ("token", "key", "auth", "ak", "sk") or re.fullmatch(_OF_THE_DATA, before):
        return "never"
    return "mostly" if last == "token" or (before and name.isupper()) else "seldom"


def is_secret(name: str, value: str) -> bool:
    """Whether a literal value of that name is a secret, and not a reference, a switch or the path of one."""
    how_often = certainty(name)
    if how_often == "never" or not value.strip() or re.fullmatch(_NO_VALUE, value):
        return False
    if how_often == "always":
        return True
    if how_often == "seldom":
        return looks_random(value)
    is_mixed = bool(re.search(r"\d", value) and re.search(r"[A-Za-z]", value))
    return bool(_PLAIN.fullmatch(value)) and (is_mixed or len(value) >= (8 if value.isdigit() else 6))


def looks_random(value: str) -> bool:
    """Whether letters and digits alternate as they do in no word or name of a tensor."""
    runs = re.findall(r"[A-Za-z0-9]{8,}", value)
    return any(len(parts := re.findall(r"\d+|\D+", run)) >= 4 or (len(parts) > 1 and len(run) >= 16) for run in runs)
