"""What was observed of a job's model, and of the passes and updates that train it."""

import math
from typing import Literal

import msgspec

from rocm_doctor.core.runs.token_row import TokenRow


class TrainedModel(msgspec.Struct, frozen=True):
    name: str
    kind: str = ""
    shares_keys: bool = False
    sharded: bool = False
    trainable: int = 0
    first_trainable: list[str] = []
    precision: str = ""  # The narrowest dtype that it computes in.


class Batch(msgspec.Struct, frozen=True):
    step: int
    loss: float
    rows: list[TokenRow] = []
    labels_from: Literal["model", "loss", "batch"] = "model"  # In the batch, they may follow a rule of the job's own.
    digest: str = ""
    forced: bool = False  # It may hold the longest row, and so is no fair sample.
    not_finite_in: str = ""
    starts_again: bool = False  # The gradients of this step's earlier passes had been cleared.


class Update(msgspec.Struct, frozen=True):
    step: int
    optimizer: str
    rate: float
    full_rate: float  # After any warm-up.
    with_gradient: int
    unreached: list[str] = []  # In the optimizer, with no gradient at all.
    outside: list[str] = []  # With a gradient, in no group of this optimizer.
    piled: bool = False
    moved: bool | None = None
    bad_gradient: list[str] = []
    bad_weight: list[str] = []
    dtype: str = ""
    before: list[float] = []  # A fingerprint of the weights.
    after: list[float] = []
    without_gradient: list[str] = []  # These two are filled by the instrument `every_weight`.
    unchanged: list[str] = []


class NotFinite(msgspec.Struct, frozen=True):
    """NaN or infinity, met at any step, or in what the job saves."""

    step: int
    # "step": in the weights right after that step. "weights": in them by then, as the training ended.
    found_in: Literal["loss", "step", "weights", "file"]
    lasting: bool = False  # For a loss: many in a row, from that step on.
    value: float = math.nan  # Of the loss.
    name: str = ""  # Of the tensor.
    dtype: str = ""
    saved_in: str = ""
    trainer_step: int | None = None  # A Trainer also counts skipped steps, and those before it resumed.
