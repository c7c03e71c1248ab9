"""What a job's loss is really taken over."""

from collections.abc import Iterable
from typing import NamedTuple

from rocm_doctor.core.findings import Finding, NewSetting, Severity
from rocm_doctor.core.i18n import _
from rocm_doctor.core.runs.job_record import JobRecord
from rocm_doctor.core.runs.token_row import SpecialTokens, TokenRow
from rocm_doctor.rules.base import Findings, Skip, rule
from rocm_doctor.rules.runs.job_helpers import DATA_LINES, found_in, setting

ENDING = 3  # A chat template puts a newline or a space behind the stop token.
FEWEST_WHILE_RUNNING = 8  # Steps.
USUAL_LIMIT = 512  # Tokens.
LABELS = ("labels-all-masked", "labels-misaligned")


class _Seen(NamedTuple):
    row: TokenRow
    content: range
    trained: list[int]
    forced: bool

    @property
    def has_prompt(self) -> bool:
        """A masked start, longer than a first token or two that merely equal the padding."""
        return bool(self.trained) and self.trained[0] > self.content.start + 2


def _special(record: JobRecord) -> SpecialTokens:
    if not (special := record.last("special_tokens")):
        raise Skip(_("the job's tokenizer was not found"))
    return special  # type: ignore[no-any-return]


def _is_aligned(rows: Iterable[TokenRow]) -> bool:
    return sum(2 * row.agreement(0) - len(row.trained) for row in rows if row.labels) >= 0


def _rows(record: JobRecord, *, labelled: bool = True) -> list[_Seen]:
    if not record.over and record.steps < FEWEST_WHILE_RUNNING:
        raise Skip(_("too few steps were seen"))
    special = record.last("special_tokens") or SpecialTokens()
    seen = [
        _Seen(row, row.content(special.pad, special.stops), row.trained, batch.forced)
        for batch in record.batches
        if not labelled or batch.labels_from != "batch" or _is_aligned(batch.rows)
        for row in batch.rows
        if row.labels or not labelled
    ]
    if not (seen := [one for one in seen if one.content]):
        raise Skip(_("no labels of a causal language model were seen"))
    return seen


def _fair(rows: list[_Seen]) -> list[_Seen]:
    return [seen for seen in rows if not seen.forced] or rows


def _are_one_length(rows: list[_Seen]) -> bool:
    lengths = [len(seen.content) for seen in rows]
    return lengths.count(max(lengths)) >= 0.8 * len(rows)


def _is_running_text(rows: list[_Seen]) -> bool:
    """Blocks of one length, cut from a stream as for pretraining. They start and end anywhere."""
    return _are_one_length(rows) and not any(seen.has_prompt for seen in rows)


def _ending(seen: _Seen, special: SpecialTokens) -> list[int]:
    """The positions of the stop tokens at its end. A template may end a turn with a token that no setting names."""
    enders = {*special.stops, *special.special} - ({special.pad} - {*special.stops})
    last = [*seen.content[-ENDING:], *(at for at in seen.trained[-1:] if at >= seen.content.stop)]
    return [at for at in last if seen.row.ids[at] in enders]


def _cut(record: JobRecord, rows: list[_Seen], special: SpecialTokens) -> list[_Seen]:
    longest = max(len(seen.content) for seen in rows)
    settings = record.schedule.settings if record.schedule else {}
    shorter = [seen for seen in rows if len(seen.content) < longest and seen.trained]
    full = [seen for seen in rows if len(seen.content) == longest and seen.trained[-1:] == [seen.content[-1]]]
    if sum(sum(seen.row.ids[at] in special.stops for at in seen.trained) > 1 for seen in full) > len(rows) / 2:
        return []  # Several examples are packed into each.
    others_end = bool(shorter) and sum(bool(_ending(seen, special)) for seen in shorter) >= 0.8 * len(shorter)
    at_a_limit = longest in (settings.get("max_length"), settings.get("max_seq_length")) or (
        sum(len(seen.content) == longest for seen in _fair(rows)) >= max(4, len(_fair(rows)) / 2)
    )
    open_ended = (seen for seen in full if not _ending(seen, special) and not settings.get("packing"))
    return [seen for seen in open_ended if others_end or (at_a_limit and seen.has_prompt)]


def longer_limit(record: JobRecord, limit: int) -> NewSetting:
    """Give the power of two that holds the longest text, or twice the limit if the tokenizer was not seen at work."""
    longest, doubled = max(record.all("longest_text"), default=0), max(2 * limit, USUAL_LIMIT)
    # One text of a whole book must not set the limit.
    enough = min(1 << (longest + ENDING).bit_length(), 4 * doubled) if longest > limit else doubled
    return NewSetting(("max_length", "max_seq_length", "cutoff_len", "sequence_len"), enough, seen=limit)


def _too_short(record: JobRecord, limit: int | None, severity: Severity, message: str) -> Finding:
    advice = _("Raise {setting}, or shorten the rows.").format(setting=setting(record, "max_length", "cutoff_len"))
    cure = longer_limit(record, limit) if limit and severity != "info" else None
    return found_in(record, DATA_LINES, severity, message, advice, cure=cure)


@rule("model")
def labels_all_masked(record: JobRecord) -> Findings:
    """Rows have no token to learn.

    A label of -100 leaves its token out of the loss. A row with no other label teaches nothing, and a batch of them
    gives a loss of NaN or 0. Usually the answer's marker is not found, or the length limit falls within the prompt.

    Repair: Mask only the prompt and the padding. Check the marker against the chat template, and the length limit.

    Source: docs/rehearse.md
    """
    rows = _fair(_rows(record))
    if (empty := sum(not seen.trained for seen in rows)) >= max(len(rows) / 10, min(2, len(rows))):
        message = _("In {count} of {rows} rows every label is -100, so they teach nothing.")
        advice = _("Mask only the prompt and the padding. If the prompt fills the row, raise {setting}.")
        advice = advice.format(setting=setting(record, "max_length", "cutoff_len"))
        severity: Severity = "error" if empty > len(rows) / 2 else "warning"
        yield found_in(record, DATA_LINES, severity, message.format(count=empty, rows=len(rows)), advice)


@rule("model", after=["labels-all-masked"])
def labels_misaligned(record: JobRecord) -> Findings:
    """The labels do not line up with the tokens.

    Models of transformers shift the labels themselves. Shifted once more, they teach the token after the next; never
    shifted, they teach the model to repeat its input. The loss falls all the same.

    Repair: Give the model labels that equal input_ids, with -100 where nothing is to be learned.

    Source: docs/rehearse.md
    """
    rows = [seen.row for seen in _rows(record)]
    if _is_aligned(rows):
        return
    trained = sum(len(row.trained) for row in rows)
    late, early = (sum(row.agreement(shift) for row in rows) > 0.8 * trained for shift in (1, -1))
    own_loss = any(batch.labels_from == "loss" for batch in record.batches)
    advice = _("Give the model labels that equal input_ids, with -100 where nothing is to be learned. It shifts them.")
    if own_loss:
        advice = _("Take the loss of logits[:, :-1] against labels[:, 1:], where the labels equal input_ids.")
    if late:
        message = _("The labels are shifted twice, so the model is taught the token after the next.")
    elif early:
        message = _("The labels are not shifted, so the model is taught to repeat its input.")
    else:
        message = _("Most labels are not the token that follows in the input.")
    lines = ("loss",) if own_loss else DATA_LINES
    yield found_in(record, lines, "error" if late or early else "warning", message, advice)


@rule("model", after=LABELS)
def padding_in_loss(record: JobRecord) -> Findings:
    """The loss is also taken over padding.

    Padding is easy to predict, so the loss looks better than the model is, and the answers count for less.

    Repair: Set the labels to -100 where attention_mask is 0.

    Source: docs/rehearse.md
    """
    rows = _fair(_rows(record))
    padding = [sum(at not in seen.content for at in seen.trained) for seen in rows]
    if max(padding) > 1:  # One may be kept as the stop token.
        share = sum(padding) / sum(len(seen.trained) for seen in rows)
        message = _("{share:.0%} of the tokens that the model is taught are padding.").format(share=share)
        advice = _("Set the labels to -100 where attention_mask is 0.")
        yield found_in(record, DATA_LINES, "error" if share > 0.5 else "warning", message, advice)


@rule("model", after=LABELS)
def answers_truncated(record: JobRecord) -> Findings:
    rows, special = _rows(record), _special(record)
    dropped, given = record.last("dropped") or (0, 0)
    if cut := _cut(record, rows, special):
        count, total = sum(not seen.forced for seen in cut), len(_fair(rows))
        message = _("The limit of {limit} tokens cuts off the end of the answer in {count:,} of {rows:,} rows.")
        if not count:
            message = _("The limit of {limit} tokens cuts off the end of the longest rows.")
        most = count > total / 2 and any(seen.has_prompt for seen in cut)
        message = message.format(limit=len(cut[0].content), count=count, rows=total)
        severity: Severity = "error" if most else "warning" if count >= max(total / 50, 1) else "info"
        yield _too_short(record, len(cut[0].content), severity, message)
    if dropped:
        message = _("trl has dropped {count:,} of {rows:,} rows, in which no token of the answer is within the limit.")
        severity = "warning" if dropped >= given / 50 else "info"
        limit = record.schedule.settings.get("max_length") if record.schedule else None
        yield _too_short(record, limit, severity, message.format(count=dropped, rows=given))


@rule("model", after=(*LABELS, "answers-truncated"))
def stop_token_not_learned(record: JobRecord) -> Findings:
    """The model is never taught to stop.

    If no row ends with a stop token that counts in the loss, the trained model writes on after its answer. The usual
    cause is `pad_token = eos_token` with a collator that masks every padding token, and so the stop token too.

    Repair: End each row with the stop token, and pad with another token or mask the padding by attention_mask.

    Source: docs/rehearse.md
    """
    special, rows = _special(record), [seen for seen in _rows(record) if seen.trained]
    endings = [(seen, at) for seen in rows for at in _ending(seen, special)]
    if not rows or _is_running_text(rows) or any(seen.row.is_trained(at) for seen, at in endings):
        return
    within = any(seen.row.ids[at] in special.stops for seen in rows for at in seen.trained)
    if within and (_are_one_length(rows) or any(seen.row.packed for seen in rows)):
        return  # Packed, or cut at the limit.
    if not endings:
        message = _("None of {rows} rows ends with a stop token, so the model is not taught to stop.")
        advice = _("End each text with tokenizer.eos_token, or format it with the chat template.")
        yield found_in(record, DATA_LINES, "warning", message.format(rows=len(rows)), advice)
        return
    message = _("The stop token ends {count} of {rows} rows, but its label is always -100.")
    advice = _("Keep the label of the stop token that ends the answer.")
    if any(seen.row.ids[at] == special.pad for seen, at in endings):
        advice = _("pad_token is the stop token, and is masked with the padding. Set pad_token to another token.")
    count = len({id(seen) for seen, _at in endings})
    severity: Severity = "error" if count > len(rows) / 2 else "warning"
    yield found_in(record, DATA_LINES, severity, message.format(count=count, rows=len(rows)), advice)


@rule("model")
def bos_wrong(record: JobRecord) -> Findings:
    """The first token is missing, doubled or misplaced.

    A model that was trained with one BOS token at the start of each text does worse with none or two, and Gemma much
    worse. A chat template already writes it, so tokenizing its text adds a second.

    Repair: Tokenize a template's text, and an answer that is joined to a prompt, with add_special_tokens=False. Where
    BOS is missing, write it into the text: Gemma 4's tokenizer adds none, even with add_special_tokens=True.

    Source: docs/rehearse.md
    """
    special, rows = _special(record), [seen for seen in _rows(record, labelled=False) if len(seen.content) > 2]
    if not rows or special.bos is None or special.bos == special.pad:
        return
    places = [[n for n, at in enumerate(seen.content) if seen.row.ids[at] == special.bos] for seen in rows]
    most, blocks, cure = len(rows) / 2, _is_running_text(rows), None
    severity: Severity = "error" if "gemma" in record.model.kind else "warning"
    if (count := sum(found[:2] == [0, 1] for found in places)) > most:
        message = _("{count} of {rows} rows start with two BOS tokens.")
        advice = _(
            "The text already has one, and the tokenizer adds another. Tokenize it with add_special_tokens=False or, "
            "if a trainer tokenizes it, give that text.removeprefix(tokenizer.bos_token)."
        )
        if len({line.number for line in record.all("line") if line.purpose == "tokenize"}) == 1:
            usual = ("padding", "truncation", "max_length", "return_tensors")
            cure = NewSetting(("add_special_tokens",), False, beside=usual, on_its_line=True)
    elif special.bos_recurs or not special.bos_expected or any(seen.row.packed for seen in rows):
        return
    elif (count := sum(0 not in found for found in places)) > most and not blocks:
        if len({len(seen.content) for seen in rows}) == 1 or _is_cut_from_the_left(rows, places):
            return
        message = _("{count} of {rows} rows do not start with the BOS token, which this model expects.")
        advice = _(
            "Start each text or prompt with tokenizer.bos_token, or your own chat template with {{ bos_token }}."
        )
    elif (count := sum(_has_inner_bos(seen, special) for seen in rows)) > most and not blocks:
        message, severity = _("{count} of {rows} rows have a second BOS token in the middle."), "warning"
        advice = _(
            "Tokenize the answer with add_special_tokens=False before it is joined to the prompt, "
            "and take any tokenizer.bos_token off its text."
        )
    else:
        return
    yield found_in(record, DATA_LINES, severity, message.format(count=count, rows=len(rows)), advice, cure=cure)


def _is_cut_from_the_left(rows: list[_Seen], places: list[list[int]]) -> bool:
    """Only the rows that reach the length limit lack their first token."""
    return len({len(seen.content) for seen, found in zip(rows, places, strict=True) if 0 not in found}) == 1


def _has_inner_bos(seen: _Seen, special: SpecialTokens) -> bool:
    """Right behind a stop token it starts the next of several packed texts."""
    ids = seen.row.ids
    inner = (at for at in seen.content[2:] if ids[at] == special.bos)
    return any(not {*special.stops}.intersection(ids[at - 2 : at]) for at in inner)


@rule("model")
def padding_waste(record: JobRecord) -> Findings:
    """Most of each batch is padding.

    The model computes every position, padded or not, so the run takes longer and needs more memory than it must.

    Repair: Pad each batch to its longest row, not to a fixed length. Group rows of like length, or pack them.

    Source: docs/rehearse.md
    """
    rows = _fair(_rows(record, labelled=False))
    used = sum(len(seen.content) for seen in rows) / sum(len(seen.row.ids) for seen in rows)
    if used < 0.5:
        fixed = len({len(seen.row.ids) for seen in rows}) == 1
        message = _("{share:.0%} of each batch is padding. Without it a step may be up to {factor:.1f} times as fast.")
        advice = _('Pad each batch to its own longest row: padding=True, not padding="max_length".')
        advice = advice if fixed else _("Group rows of like length into batches, or pack them.")
        severity: Severity = "warning" if fixed or used < 0.3 else "info"
        yield found_in(record, DATA_LINES, severity, message.format(share=1 - used, factor=1 / used), advice)
