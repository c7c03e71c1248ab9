"""Keep a rehearsal from pushing to a hub or logging to a tracker. The job's calls seem to succeed."""

from __future__ import annotations

import functools
import sys
from typing import Any

from .patching import around, tell_once

_HUB_WRITES = (
    "create_repo", "create_commit", "create_branch", "create_tag", "upload_file", "upload_folder",
    "upload_large_folder", "preupload_lfs_files", "delete_file", "delete_files", "delete_folder", "delete_repo",
    "delete_branch", "delete_tag", "move_repo", "super_squash_history", "update_repo_settings", "create_bucket",
    "batch_bucket_files", "sync_bucket",
)  # fmt: skip
_MODELSCOPE_WRITES = ("push_model", "create_model", "create_repo", "create_commit", "upload_file", "upload_folder")
WITHHELD = {
    "huggingface_hub.hf_api": [*_HUB_WRITES, *(f"HfApi.{name}" for name in _HUB_WRITES)],
    "modelscope.hub.api": [f"HubApi.{name}" for name in _MODELSCOPE_WRITES],
    "transformers.utils.hub": ["PushToHubMixin.push_to_hub"],
    "transformers.trainer": ["Trainer.push_to_hub", "Trainer.init_hf_repo", "Trainer._push_from_checkpoint"],
    "datasets.arrow_dataset": ["Dataset.push_to_hub"],
    "datasets.dataset_dict": ["DatasetDict.push_to_hub"],
    "accelerate.accelerator": ["Accelerator.init_trackers"],
    "mlflow": ["set_tracking_uri", "set_registry_uri"],
    "wandb": ["login"],
    "swanlab": ["login"],
    "trackio": ["init", "log", "finish"],
}
DISABLED = ("wandb", "swanlab")  # An argument of `init` would overrule the variable that switches them off.


class _Receipt(str):
    """Stands for a repository's address, a commit, or the future of one."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self


def _withhold(name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    tell_once("withheld", name)
    return _Receipt(kwargs.get("repo_id") or next((word for word in args if isinstance(word, str)), "rehearsal"))


def _disabled(name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    tell_once("withheld", name)
    return original(*args, **{**kwargs, "mode": "disabled"})


def withhold(module: Any) -> None:
    for dotted in WITHHELD[module.__name__]:
        owner_name, _, name = dotted.rpartition(".")
        owner = getattr(module, owner_name) if owner_name else module
        if hasattr(owner, name):
            around(owner, name, functools.partial(_withhold, f"{module.__name__.partition('.')[0]}.{name}"))
    if module.__name__ in DISABLED:
        around(sys.modules[module.__name__], "init", functools.partial(_disabled, f"{module.__name__}.init"))
