"""Small training jobs, as users write them."""

PLAIN = """\
import os
import torch
from torch import nn

torch.manual_seed(0)
rank = int(os.environ.get("RANK", 0))
rows = torch.utils.data.TensorDataset(torch.randn(400, 8), torch.randn(400, 1))
model = inner = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
sampler = None
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model, sampler = nn.parallel.DistributedDataParallel(model), torch.utils.data.DistributedSampler(rows)
loader = torch.utils.data.DataLoader(rows, batch_size=4, sampler=sampler)
optimizer = torch.optim.Adam(model.parameters())
EPOCHS = 3000
for epoch in range(EPOCHS):
    for step, (x, y) in enumerate(loader):
        loss = (model(x) - y).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.save(inner.state_dict(), os.path.abspath("weights.pt"))
print("last loss", loss.item(), torch.rand(1).item())
"""

LANGUAGE_MODEL = """\
import datasets, peft, tokenizers, torch, transformers, trl

names = ["<pad>", "</s>", "<s>", "say", "it", "is", *map(str, range(30))]
core = tokenizers.Tokenizer(tokenizers.models.WordLevel({name: n for n, name in enumerate(names)}, "<pad>"))
core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
core.post_processor = tokenizers.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 2)])
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_object=core, pad_token="<pad>", eos_token="</s>", bos_token="<s>"
)
sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=36, eos_token_id=1, **sizes))
model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["v_proj"]))
rows = [{"prompt": "say " * (90 if n == 777 else 3 + n % 4) + str(n % 30), "completion": f" it is {n % 30}"} for n in range(999)]
"""

SFT = (
    LANGUAGE_MODEL
    + """\
rows = datasets.Dataset.from_list(rows)
settings = trl.SFTConfig(
    "out", max_steps=50_000, save_steps=1000, save_total_limit=3, eval_strategy="steps", eval_steps=5000, bf16=False,
    per_device_train_batch_size=4, push_to_hub=True, hub_model_id="me/mine",
)
trainer = trl.SFTTrainer(model, settings, train_dataset=rows, eval_dataset=rows, processing_class=tokenizer)
trainer.train()
trainer.push_to_hub()
model.merge_and_unload().save_pretrained("FOLDER/merged")
transformers.AutoModelForCausalLM.from_pretrained("FOLDER/merged").push_to_hub("me/merged")
tokenizer.save_pretrained("FOLDER/merged")
print("reloaded", len(transformers.AutoTokenizer.from_pretrained("FOLDER/merged")))
"""
)

OWN_LOSS = (
    LANGUAGE_MODEL
    + """\
def collate(rows):
    return tokenizer([r["prompt"] + r["completion"] + " </s>" for r in rows], padding=True, return_tensors="pt")

optimizer = torch.optim.AdamW(model.parameters())
for batch in torch.utils.data.DataLoader(rows, batch_size=4, collate_fn=collate, num_workers=1):
    print("width", batch["input_ids"].shape[1])
    logits, targets = model(**batch).logits[:, :-1], batch["input_ids"][:, 1:]
    torch.nn.CrossEntropyLoss(ignore_index=0)(logits.transpose(1, 2), targets).backward()
    optimizer.step()
    optimizer.zero_grad()
"""
)


def written(folder, script, *edits):
    for old, new in edits:
        assert old in script, old
        script = script.replace(old, new)
    (folder / "train.py").write_text(script.replace("FOLDER", str(folder)))
    return folder / "train.py"
