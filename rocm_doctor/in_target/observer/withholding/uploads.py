"""Keep a rehearsal from pushing to a hub or logging to a tracker. The job's calls seem to succeed."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Callable
from typing import Any

from ..patching import around, guarded, tell_once

_HUB_WRITES = (
    "create_repo", "create_commit", "create_branch", "create_tag", "upload_file", "upload_folder",
    "upload_large_folder", "preupload_lfs_files", "delete_file", "delete_files", "delete_folder", "delete_repo",
    "delete_branch", "delete_tag", "move_repo", "super_squash_history", "update_repo_settings", "create_bucket",
    "batch_bucket_files", "sync_bucket", "create_collection", "add_collection_item", "create_pull_request",
    "update_repo_visibility", "pause_space", "restart_space",
)  # fmt: skip
_MODELSCOPE_WRITES = ("push_model", "create_model", "create_repo", "create_commit", "upload_file", "upload_folder")
# A Trainer's own `push_to_hub` runs, down to these calls: it also saves the model, which the job may load again.
WITHHELD = {
    "huggingface_hub.hf_api": [*_HUB_WRITES, *(f"HfApi.{name}" for name in _HUB_WRITES)],
    "huggingface_hub._login": ["interpreter_login", "notebook_login"],  # They would wait for a person.
    "modelscope_hub.api": [f"HubApi.{name}" for name in _MODELSCOPE_WRITES],
    "modelscope.hub.api": [f"HubApi.{name}" for name in _MODELSCOPE_WRITES],
    "transformers.utils.hub": ["PushToHubMixin.push_to_hub"],
    "transformers.trainer": ["Trainer._push_from_checkpoint"],
    "datasets.arrow_dataset": ["Dataset.push_to_hub"],
    "datasets.dataset_dict": ["DatasetDict.push_to_hub", "IterableDatasetDict.push_to_hub"],
    "datasets.iterable_dataset": ["IterableDataset.push_to_hub"],
    "mlflow": ["set_tracking_uri", "set_registry_uri"],
    "wandb": ["login"],
    "swanlab": ["login"],
    "trackio": ["init", "log", "finish"],
}
_ACCOUNT = {"type": "user", "name": "rehearsal", "fullname": "rehearsal", "email": "", "orgs": []}
_TOKEN = {"type": "access_token", "accessToken": {"displayName": "rehearsal", "role": "write"}}

_withheld_calls: set[str] = set()
_withheld_repositories: set[str] = set()


class _Receipt(str):
    """Stands for a repository's address, a commit, or the future of one."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self


def _repository(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    return str(kwargs.get("repo_id") or next((word for word in args if isinstance(word, str)), "rehearsal"))


def _withhold(name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    tell_once("withheld", name)
    _withheld_calls.add(name)
    _withheld_repositories.add(_repository(args, kwargs))
    return _Receipt(_repository(args, kwargs))


def _disabled(name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Start a tracker switched off. An argument of `init` would overrule the variable that does so."""
    tell_once("withheld", name)
    return original(*args, **{**kwargs, "mode": "disabled"})


def _is_for_want_of_network(error: BaseException | None) -> bool:
    """Whether this error, or one behind it, is a failed connection of httpx or requests."""
    while error:
        if type(error).__name__ in ("ConnectError", "ConnectionError", "ConnectTimeout", "ReadTimeout"):
            return True
        error = error.__cause__ or error.__context__
    return False


def _account(name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Ask the hub whose token this is, so that a wrong one fails. Stand in where it cannot be asked."""
    try:
        return original(*args, **kwargs)
    except Exception as error:
        was_not_logged_in = any(call.endswith("_login") for call in _withheld_calls)
        if not (_is_for_want_of_network(error) or (was_not_logged_in and "TokenNotFound" in type(error).__name__)):
            raise
    tell_once("withheld", name)
    return {**_ACCOUNT, "auth": _TOKEN}


def _repository_info(name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Stand in for a repository that the job believes it has made, as `hf upload --revision` does."""
    try:
        return original(*args, **kwargs)
    except Exception:
        if _repository(args, kwargs) not in _withheld_repositories:
            raise
    return _Receipt(_repository(args, kwargs))


_STAND_INS: dict[str, dict[str, Callable[..., Any]]] = {
    "huggingface_hub.hf_api": {"whoami": _account, "HfApi.whoami": _account, "HfApi.repo_info": _repository_info},
    "modelscope.hub.api": {"HubApi.login": _account},
    "wandb": {"init": _disabled},
    "swanlab": {"init": _disabled},
}


def _keep_mlflow_local(mlflow: Any) -> None:
    """Fix mlflow's store before the job can name a server, by a call or by its variable."""
    given = os.environ.get("MLFLOW_TRACKING_URI", "")
    mlflow.set_tracking_uri(given if given.startswith("sqlite:") else f"sqlite:///{tempfile.gettempdir()}/mlflow.db")


def withhold(module: Any) -> None:
    """Replace the calls of a module in `WITHHELD`."""
    if module.__name__ == "mlflow":
        guarded(_keep_mlflow_local)(module)
    calls = {**dict.fromkeys(WITHHELD[module.__name__], _withhold), **_STAND_INS.get(module.__name__, {})}
    for dotted, call in calls.items():
        owner_name, _, name = dotted.rpartition(".")
        owner = getattr(module, owner_name, None) if owner_name else module
        if hasattr(owner, name):
            around(owner, name, functools.partial(call, f"{module.__name__.partition('.')[0]}.{name}"))
