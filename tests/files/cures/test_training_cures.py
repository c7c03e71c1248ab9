"""Faults of the loop, the weights, the ranks and the resources, as different people spell them."""

import pytest

from rocm_doctor.core.runs.job_record import Schedule
from rocm_doctor.core.runs.job_steps import TrainedModel, Update
from tests.support.cures import assert_cured

LOOP = {"step": "opt.step(", "backward": "backward(", "optimizer": "AdamW(", "forward": "loss = "}
NO_GRADIENT = Update(1, "", 1e-3, 1e-3, 0)


@pytest.mark.parametrize(
    "text",
    [
        """
        for i, b in enumerate(loader):
            (loss / 4).backward()
            if (i + 1) % 4 == 0:
                opt.step()  # update
                scheduler.step()⟦→
                opt.zero_grad()⟧
            log(i)
        """,
        "scaler.step(self.opt)\nscaler.update()⟦→\nself.opt.zero_grad()⟧\nn += 1",
        "with accelerator.accumulate(model):\n\taccelerator.backward(loss)\n\topt.step()⟦→\n\topt.zero_grad()⟧",
        "if ready: opt.step()⟦→; opt.zero_grad()⟧",
        "opt.zero_grad⟦→()⟧\nopt.step()",
        "opt.step()\nnorm = w.grad.norm()⟦→\nopt.zero_grad()⟧\nprint(norm)",
        "def show():\n    print(w.grad)\nopt.step()\nif loud:\n    show()⟦→\nopt.zero_grad()⟧\n",
        "for b in loader:\n    if due:\n        opt.step()\n    print(w.grad)\n",
        "for b in loader:\n    opt.step()⟦→\n    opt.zero_grad()⟧\nprint(w.grad)\n",
        "opt.step()\nhead_opt.step()⟦→\nopt.zero_grad()\nhead_opt.zero_grad()⟧",
    ],
)
def test_gradients_that_pile_up(tmp_path, text):
    assert_cured(
        tmp_path, "gradients-not-cleared", text, lines={"step": "opt.step(" if "opt.step" in text else ".step("}
    )


@pytest.mark.parametrize(
    "text",
    [
        """
        for b in loader:
            loss.backward()
        ⟦    opt.zero_grad(set_to_none=True)  # clear
        →⟧    if due:
                opt.step()⟦→
                opt.zero_grad(set_to_none=True)  # clear⟧
        """,
        "opt.zero_grad()\n⟦opt.step()\n→⟧loss.backward()\nclip_grad_norm_(w, 1)⟦→\nopt.step()⟧\n",
    ],
)
def test_calls_in_the_wrong_order(tmp_path, text):
    assert_cured(tmp_path, "nothing-learns", text, lines=LOOP, update=NO_GRADIENT)


@pytest.mark.parametrize(
    "text",
    [
        "⟦opt.zero_grad()\n→⟧loss.backward()\nif i % 4 == 3:\n    opt.step()⟦→\n    opt.zero_grad()⟧\n",
        "opt.zero_grad()\nloss.backward()\ntotal += w.grad\nif i % 4 == 3:\n    opt.step()\n",
    ],
)
def test_gradients_that_are_thrown_away(tmp_path, text):
    assert_cured(tmp_path, "gradients-discarded", text, lines=LOOP)


def test_an_optimizer_made_before_the_jobs_own_adapters(tmp_path):
    text = "⟦opt = AdamW(m.parameters())\n→⟧m = net.add_lora(m)⟦→\nopt = AdamW(m.parameters())⟧\n"
    assert_cured(tmp_path, "nothing-learns", text, lines=LOOP, update=Update(1, "", 1e-3, 1e-3, 0, outside=["a"]))


@pytest.mark.parametrize(
    ("has_bf16", "text"), [(True, "load(dtype=torch.⟦→b⟧float16)"), (False, "load(dtype=torch.float16)")]
)
def test_bf16_is_proposed_only_for_a_gpu_that_has_it(tmp_path, has_bf16, text):
    assert_cured(tmp_path, "nan-precision", text, model=TrainedModel("m", precision="float16"), has_bf16=has_bf16)


@pytest.mark.parametrize(
    "text",
    [
        "opt = AdamW(w)\nfor b in loader:\n    opt.zero_grad()\n    loss.backward()⟦→\n    opt.step()⟧\n",
        "loss.backward()\nif due:\n    ⟦→opt.step()\n    ⟧scheduler.step()\n    opt.zero_grad()\n",
        "opt = AdamW(w)\nscaler.scale(loss).backward()\n⟦→scaler.step(opt)\n⟧scaler.update()\n",
    ],
)
def test_an_optimizer_that_never_steps(tmp_path, text):
    assert_cured(tmp_path, "nothing-learns", text, lines=LOOP, sign="never-steps")


@pytest.mark.parametrize(
    "text",
    [
        "warm = get_scheduler('linear', opt, 10, 99)\nfor b in loader:\n    opt.step()⟦→\n    warm.step()⟧\n",
        """
        s = get_cosine_schedule_with_warmup(opt, 10, 99)
        for epoch in range(3):
            for b in loader:
                opt.step()⟦→
                s.step()⟧
        ⟦    s.step()
        →⟧""",
        "s = LambdaLR(opt, lambda epoch: epoch)\nfor e in range(3):\n    for b in x:\n        opt.step()\n    s.step()",
    ],
)
def test_a_rate_that_stays_at_zero(tmp_path, text):
    assert_cured(tmp_path, "nothing-learns", text, lines=LOOP, update=Update(1, "", 0, 1e-3, 4))


def test_the_optimizer_moves_behind_the_adapters_with_what_belongs_to_it(tmp_path):
    text = """
        def main():
            model = load()
        ⟦    weights = [w for w in model.parameters() if w.requires_grad]
            opt = AdamW(
                weights,  # all
            )
        →⟧    steps = 10
        ⟦    schedule = get_scheduler("linear", opt, steps)
        →⟧    if args.lora:
                model = peft.get_peft_model(model, config)⟦→
            weights = [w for w in model.parameters() if w.requires_grad]
            opt = AdamW(
                weights,  # all
            )
            schedule = get_scheduler("linear", opt, steps)⟧
        """
    assert_cured(tmp_path, "nothing-learns", text, lines=LOOP, update=Update(1, "", 1, 1, 0, outside=["lora_A"]))


@pytest.mark.parametrize(
    "text",
    [
        "LoraConfig(r=8, inference_mode=⟦True→False⟧)",
        "model = PeftModel.from_pretrained(base, 'adapter'⟦→, is_trainable=True⟧)",
        "m = get_peft_model(m, c)\n⟦for w in m.parameters():\n    w.requires_grad = False\n→⟧train(m)",
        "⟦→prepare_model_for_kbit_training(m)\n⟧m = get_peft_model(m, c)\n⟦prepare_model_for_kbit_training(m)\n→⟧",
        "m.requires_grad_(False)\nm = get_peft_model(m, c)",
    ],
)
def test_adapters_that_are_frozen(tmp_path, text):
    assert_cured(tmp_path, "nothing-learns", text, sign="loss-detached")


@pytest.mark.parametrize("targets", ['["q_proj.linear", "v_proj.linear"]', r'r".*\.(q|v)_proj\.linear"'])
def test_adapters_on_the_towers_move_to_the_same_layers_of_the_text(tmp_path, targets):
    text = rf'LoraConfig(target_modules=⟦{targets}→r"(?!.*(vision|audio)).*\.(q_proj|v_proj)"⟧)'
    assert_cured(tmp_path, "nothing-learns", text, model=TrainedModel("", trainable=4, first_trainable=["vision.q"]))


@pytest.mark.parametrize(
    "text",
    [
        "SFTConfig(gradient_checkpointing_kwargs=dict(use_reentrant=⟦True→False⟧))",
        'model.gradient_checkpointing_enable(⟦→gradient_checkpointing_kwargs={"use_reentrant": False}⟧)',
        "def f(x):\n    if training:\n        return checkpoint(layer, x, use_reentrant=⟦True→False⟧)",
    ],
)
def test_reentrant_checkpointing(tmp_path, text):
    assert_cured(tmp_path, "reentrant-checkpointing", text)


@pytest.mark.parametrize(
    "text",
    [
        "⟦model.half()\n→⟧loss.backward()\nmodel.half().save_pretrained('out')",
        "model = get_peft_model(model, c)⟦.to(torch.float16)→⟧.cuda()",
        "load(name, dtype=torch.⟦float16→bfloat16⟧)\nTrainingArguments(⟦fp16→bf16⟧=True)",
        "TrainingArguments(fp16=⟦True→False⟧, bf16=⟦False→True⟧)",
    ],
)
def test_training_in_float16(tmp_path, text):
    assert_cured(tmp_path, "nan-precision", text, lines=LOOP, model=TrainedModel("", precision="float16"))


def test_an_optimizer_and_adapters_that_functions_make(tmp_path):
    text = "def a(m): return AdamW(m)\ndef b(m): return get_peft_model(m)\n⟦opt = a(m)\n→⟧m = b(m)⟦→\nopt = a(m)⟧\n"
    assert_cured(tmp_path, "nothing-learns", text, lines=LOOP, update=Update(1, "", 1, 1, 0, outside=["lora_A"]))


def test_adapters_whose_steps_bf16_rounds_away(tmp_path):
    text = "m = load().to(torch.bfloat16)\nm = get_peft_model(m, c)\n⟦m = m.to(torch.bfloat16)\n→⟧"
    assert_cured(tmp_path, "nothing-learns", text, update=Update(1, "", 1e-6, 1e-6, 4, moved=False, dtype="bfloat16"))


def test_a_nan_in_another_precision_gets_no_edit(tmp_path):
    assert_cured(tmp_path, "nan-precision", "x.half()", model=TrainedModel("", precision="bfloat16"))


@pytest.mark.parametrize(
    "text",
    [
        "model = DDP(model)\nloss = model⟦.module→⟧(**b.to(device)).loss",
        "from torch.nn.parallel import DistributedDataParallel as DDP\nddp = DDP(net)\nloss = ⟦net→ddp⟧(**b).loss",
        "def f(net, b):\n    loss = score(net(b).logits)\nddp = DistributedDataParallel(raw)\nf(⟦raw→ddp⟧, b)",
        "⟦→net = ⟧nn.parallel.DistributedDataParallel(net)\nloss = net(**b).loss",
        """
        opt = AdamW(w)
        import torch⟦→
        from torch.nn.parallel import DistributedDataParallel⟧
        net = load()
        ⟦→parallel_model = DistributedDataParallel(net)
        ⟧for b in loader:
            loss = ⟦net→parallel_model⟧(**b).loss
        """,
    ],
)
def test_ranks_that_do_not_share_gradients(tmp_path, text):
    assert_cured(tmp_path, "ranks-diverge", text, lines=LOOP)


@pytest.mark.parametrize(
    "text",
    [
        "share = DistributedSampler(rows)\nloader = DataLoader(rows, batch_size=8⟦→, sampler=share⟧)",
        """
        from torch.utils.data import DataLoader⟦→
        from torch.utils.data import DistributedSampler⟧
        val_loader = DataLoader(held)
        loader = DataLoader(rows, ⟦shuffle=True→sampler=DistributedSampler(rows)⟧)
        for epoch in range(3):
            ⟦→loader.sampler.set_epoch(epoch)
            ⟧train(loader)
        """,
        """
        if "RANK" in os.environ:
            dist.init_process_group()
        share = DistributedSampler(rows) if several else None
        loader = DataLoader(rows, shuffle=⟦True→not dist.is_initialized(), sampler=share⟧)
        """,
        "loader = DataLoader(rows)\nm, o = accelerator.prepare(m, o)⟦→\nloader = accelerator.prepare(loader)⟧",
    ],
)
def test_ranks_that_read_the_same_rows(tmp_path, text):
    assert_cured(tmp_path, "ranks-same-data", text)


@pytest.mark.parametrize(
    "text",
    [
        "if step == 2⟦ and os.environ['RANK'] == '0'→⟧:\n    dist.barrier()",
        "if accelerator.is_main_process:\n    save()\n⟦    →⟧accelerator.wait_for_everyone()\n",
        "⟦→dist.all_reduce(total)\n⟧if rank == 0:\n⟦    dist.all_reduce(total)\n→⟧    print(total)\n",
        "if rank == 0:\n    dist.barrier()\nelse:\n    dist.barrier()",
    ],
)
def test_a_collective_that_one_rank_calls(tmp_path, text):
    assert_cured(tmp_path, "job-hangs", text)


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("padding-waste", "def f(r):\n    return tok(r, padding=⟦'max_length', max_length=9→True⟧)\nL(collate_fn=f)"),
        ("padding-waste", "tok(r⟦, padding='max_length'→⟧, truncation=True)\nDataCollatorForLanguageModeling(tok)"),
        ("padding-waste", "def encode(r):\n    return tok(r, padding='max_length')"),
        (
            "input-bound",
            "⟦→t = Auto.from_pretrained(N)\n⟧def collate(r):\n⟦    t = Auto.from_pretrained(N)\n→⟧    t(r)",
        ),
        ("input-bound", "loader = DataLoader(rows⟦→, num_workers=4⟧)"),
        (
            "gpu-oom",
            'm = AutoModelForCausalLM.from_pretrained(n)⟦→\nm.gradient_checkpointing_enable({"use_reentrant": False})⟧',
        ),
    ],
)
def test_waste(tmp_path, fault, text):
    assert_cured(tmp_path, fault, text, lines={"loader": "DataLoader("})


@pytest.mark.parametrize(
    "text",
    [
        "TrainingArguments(per_device_train_batch_size=⟦8→4⟧, gradient_accumulation_steps=⟦3→6⟧)",
        "B = 8\nLoader(B)\nSFTConfig(per_device_train_batch_size=⟦B→4⟧, gradient_accumulation_steps=⟦3→6⟧)",
    ],
)
def test_a_smaller_batch_keeps_the_rows_of_a_step(tmp_path, text):
    stated = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 3, "gradient_checkpointing": 1}
    assert_cured(tmp_path, "gpu-oom", text, schedule=Schedule(9, trainer="trl", settings=stated))


MISSING = "The `metric_for_best_model` training argument is set to 'eval_{}', which is not found. They are: [{}]."


@pytest.mark.parametrize(
    ("error", "text"),
    [
        ("got an unexpected keyword argument 'evaluation_strategy'", "SFTConfig(⟦evaluation→eval⟧_strategy='no')"),
        ("'EvalPrediction' object has no attribute 'logits'", "score(p.⟦logits→predictions⟧, p.⟦labels→label_ids⟧)"),
        (
            MISSING.format("acc", "'eval_loss', 'eval_accuracy'"),
            "SFTConfig(metric_for_best_model='⟦acc→eval_accuracy⟧')",
        ),
        (
            MISSING.format("f1", "'eval_loss'"),
            "C(metric_for_best_model='⟦f1→eval_loss⟧', greater_is_better=⟦True→False⟧)",
        ),
        (MISSING.format("f1", "'eval_bleu', 'eval_rouge'"), "SFTConfig(metric_for_best_model='f1')"),
        ("ZeroDivisionError", "SFTConfig(evaluation_strategy='no')\nmodel.half()"),
    ],
)
def test_a_crash(tmp_path, error, text):
    assert_cured(tmp_path, "user-code", text, error=error, lines={"crash": "score("})
