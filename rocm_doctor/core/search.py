"""The search for changes that work: propose, try, confirm, keep. Whoever searches gives each step as a function."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

Proposal = TypeVar("Proposal")
Trial = TypeVar("Trial")
Proof = TypeVar("Proof")
Limit = Literal["attempts", "time"]


class Rejected(Exception):
    """A proposal failed its trial or its confirmation. The message says why."""


@dataclass
class Budget:
    """The attempts and the time that a search may use. A trial that costs an attempt adds it to `spent`."""

    attempts: float = math.inf
    seconds: float = math.inf
    elapsed: Callable[[], float] = lambda: 0.0  # Seconds, by the clock of whoever searches.
    spent: int = 0

    @property
    def seconds_left(self) -> float:
        return self.seconds - self.elapsed()

    @property
    def reached(self) -> Limit | None:
        return "attempts" if self.spent >= self.attempts else "time" if self.seconds_left <= 0 else None


@dataclass
class Search(Generic[Proposal, Trial, Proof]):
    """A search that keeps one proposal at a time. `trial` and `confirm` raise Rejected to pass one over."""

    propose: Callable[[], Iterable[Proposal]]  # Best first, for things as they stand. It is read lazily.
    trial: Callable[[Proposal], Trial]
    confirm: Callable[[Proposal, Trial], Proof]
    keep: Callable[[Proposal, Proof], None]
    budget: Budget = field(default_factory=Budget)
    rejected: list[tuple[Proposal, str]] = field(default_factory=list)
    stopped_by: Limit | None = None  # The limit at which a proposal was left untried.

    def keep_one(self) -> bool:
        """Keep the first proposal that is confirmed, and tell whether there was one."""
        for proposal in self.propose():
            if limit := self.budget.reached:
                self.stopped_by = limit
                break
            try:
                proof = self.confirm(proposal, self.trial(proposal))
            except Rejected as reason:
                self.rejected.append((proposal, str(reason)))
            else:
                self.keep(proposal, proof)
                return True
        return False

    def keep_all(self) -> None:
        """Go round until no proposal is confirmed, or the budget is used up."""
        while self.keep_one():
            pass
