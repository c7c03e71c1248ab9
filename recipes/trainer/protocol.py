"""The smoke job's arguments and the values it reports. Saved runs hold these, so a new field needs a default."""

from dataclasses import dataclass, field, replace
from typing import Any

from .row_format import Format

# Plain names such as q_proj would also match Gemma 4's vision and audio towers.
TEXT_PROJECTIONS = r"(?!.*(vision|audio)).*\.(q_proj|k_proj|v_proj|o_proj|gate_proj|up_proj|down_proj)"


@dataclass(frozen=True)
class Job:
    folder: str  # Holds train.jsonl and test.jsonl, and receives the adapter.
    model: str  # A folder.
    build_tiny: bool
    gpu: bool
    dtype: str
    four_bit: bool
    labels: list[str]  # Empty for free-form text.
    chat: bool
    system: str
    prompt: str
    max_length: int
    rank: int
    alpha: int
    dropout: float
    targets: str
    learning_rate: float
    batch: int
    checkpointing: bool | None
    steps: int
    seed: int
    seconds: float  # From the start of the process to its end.
    ram_bytes: int | None
    token_bytes: int  # The memory that one token of a batch takes,
    checkpointed_token_bytes: int  # and the same with checkpointing.
    evaluate_only: bool = False
    shortest: float = 1.0  # The share of each class to train on, shortest first.
    base: str = ""  # What the saved adapter calls its base model.
    adapter: str = "adapter"  # Within the folder.
    ranks: int = 1  # `batch` is that of all of them together.
    format_version: int = 1
    partly_in_ram: bool = False
    shapes: dict[str, Any] | None = None  # A Gemma4Config's arguments: train random weights, and save nothing.

    @property
    def form(self) -> Format:
        return Format(self.system, self.prompt, self.chat, self.max_length, self.format_version)


@dataclass(frozen=True)
class Hardware:
    device: str  # "cpu" or "cuda", which is also ROCm's name in torch.
    name: str
    backend: str  # "rocm", "cuda" or "cpu": what torch was built for.


@dataclass(frozen=True)
class Loaded:
    model_type: str
    parameters: int
    missing: list[str]
    chat: bool  # Whether prompts go through a chat template.


@dataclass(frozen=True)
class ShownRow:
    text: str
    earlier: list[dict[str, str]]
    expected: str


@dataclass(frozen=True)
class Asking:
    """How the model is asked, and the test rows whose answers the reports show."""

    prompt: str  # As the model reads it, with {text} where a row's text goes.
    stop_tokens: list[int]
    most_tokens: int
    questions: list[ShownRow]
    earlier: list[dict[str, str]] = field(default_factory=list)  # The system turn that most rows bring.
    template: str = ""  # What the format puts before the model's chat template, or in its place.


@dataclass(frozen=True)
class Use:
    """Counts of different rows. The keys are labels, or "" for free-form text."""

    rows: dict[str, int] = field(default_factory=dict)
    cut: dict[str, int] = field(default_factory=dict)
    answers_cut: int = 0
    trimmed: int = 0
    spelt: int = 0


@dataclass(frozen=True)
class Agreement:
    """The worst adapter tensor of the gradient check."""

    error: float
    tensor: str


@dataclass(frozen=True)
class Settings:
    batch: int
    accumulation: int
    checkpointing: bool


@dataclass(frozen=True)
class Step:
    number: int
    planned: int
    loss: float


@dataclass(frozen=True)
class Savings:
    """What the two savings of savings.py were seen to do, in the first process."""

    weights_in_ram_bytes: int  # Beside a GPU, when training had ended.
    positions: int  # Of the batches, padding included. 0: the saving did not apply.
    positions_left_out: int  # By the layers that share keys and values.


@dataclass(frozen=True)
class Trained:
    steps: int
    seconds: float
    tokens: int
    digest: str  # Of the adapter's weights when training ended.
    longest_row: int = 0  # In tokens.
    # The doctor fills these in from what the observer saw. Without adapters, it saw no step of the optimizer.
    adapters: int = 0
    without_gradient: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)


@dataclass
class Evaluation:
    """The answers and losses of the first rows of test.jsonl, in their order."""

    rows: int = 0
    answers: list[str] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    seconds: float = 0.0
    seconds_per_answer: float = 0.0
    shown: list[str] = field(default_factory=list)  # The answers to the questions of `Asking`.

    @property
    def loss(self) -> float:
        return sum(self.losses) / len(self.losses)

    def first(self, rows: int) -> "Evaluation":
        return replace(self, rows=rows, answers=self.answers[:rows], losses=self.losses[:rows])


@dataclass(frozen=True)
class Reloaded:
    digest: str = ""
    answers: list[str] = field(default_factory=list)
    error: str = ""


@dataclass(frozen=True)
class Memory:
    ram_bytes: int  # Peaks, both.
    vram_bytes: int | None


@dataclass(frozen=True)
class Failure:
    kind: str  # "nan", "oom", "diverged", "raised", or one of those of read_parquet.py and fetch.py.
    detail: str
