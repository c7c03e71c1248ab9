"""Model-written files of each kind: sound ones, and faulty ones with their errors and a part of their correction."""
# ruff: noqa: E501

ROCM = "https://download.pytorch.org/whl/rocm7.2"
CUDA = "https://download.pytorch.org/whl/cu128"
FACTORY = "model_name_or_path: google/gemma-4-{}-it  # ours\nstage: sft\nfinetuning_type: lora\n"
LOAD = "from transformers import AutoModelForCausalLM\nmodel = AutoModelForCausalLM.from_pretrained({})\n"
TRAIN = "SFTTrainer(model, peft_config=LoraConfig(), args=SFTConfig(\n    {},\n))\n"
LOCKED = '[[package]]\nname = "torch"\nversion = "{}"\nsource = {{ registry = "{}" }}\n'
PROJECT = '[project]\nname = "a"\ndependencies = [\n    "torch>=2",  # ours\n    "peft",\n]\n'

SOUND = [
    ("Dockerfile", f"FROM ubuntu\nARG I={ROCM}\nRUN pip install torch -i $I && pip install peft\n"),
    ("Dockerfile", "FROM rocm/pytorch:latest\nRUN pip install -U transformers peft\n"),
    ("Dockerfile", f"FROM python\nRUN pip install peft\nRUN pip uninstall -y torch && pip install torch -i {ROCM}\n"),
    ("Dockerfile", f"FROM python AS cuda\nRUN pip install torch\nFROM python AS amd\nRUN pip install torch -i {ROCM}\n"),
    ("Dockerfile", "FROM our/base\nRUN pip install torch peft\n"),
    ("Dockerfile", "FROM python\nCOPY . .\nRUN ./get_torch.sh\nRUN pip install peft\n"),
    ("README.md", f"## NVIDIA\n```\npip install torch -i {CUDA}\n```\n## AMD\n```\npip install torch -i {ROCM}\n```\n"),
    ("README.md", "Never do this:\n```sh\npip install -U torch\n```\n"),
    ("compose.yaml", "services:\n  db: {image: postgres}\n  a:\n    image: rocm/pytorch\n    ipc: host\n    devices: [/dev/kfd, /dev/dri]\n"),
    ("run.sh", "docker run --device /dev/dxg --ipc=host rocm/pytorch\n"),
    ("run.sh", "if ! command -v nvidia-smi; then\n  rocm-smi || exit 1\nfi\n"),
    ("run.sh", "pip install torch -i https://repo.amd.com/rocm/whl/gfx110X-all/\n"),
    ("run.sh", "srun singularity exec a.sif deepspeed train.py\n"),
    ("pyproject.toml", f'{PROJECT}[[tool.pdm.source]]\nname = "t"\nurl = "{ROCM}"\n'),
    ("pyproject.toml", f'{PROJECT}[tool.uv.sources]\ntorch = {{index = "r"}}\n[[tool.uv.index]]\nname = "r"\nurl = "{ROCM}"\n'),
    ("uv.lock", LOCKED.format("2.13.0", "https://pypi.org/simple") + LOCKED.format("2.13.0+rocm7.2", ROCM)),
    ("sft.yaml", FACTORY.format("E2B") + "cutoff_len: 512\nper_device_train_batch_size: 1\n"),
    ("train.py", "try:\n    import flash_attn\nexcept ImportError:\n    pass\nimport our_helpers\n"),
    ("train.py", LOAD.format("choose()")),
    ("train.py", LOAD.format("'google/gemma-4-31B-it', **options")),
    ("train.ipynb", '{"cells": [{"cell_type": "code", "source": "!pip install deepspeed\\nimport deepspeed"}]}'),
]  # fmt: skip

FAULTY = [
    ("Dockerfile", "FROM rocm/pytorch\n# ours\nRUN pip install -U \\\n    torch peft\n", "torch-cuda-build", "install -U peft\n"),
    ("Dockerfile", "FROM python\nRUN <<END\npip install peft\nEND\n", "torch-cuda-build", f"{ROCM} && pip install peft"),
    ("Dockerfile", "ARG B=pytorch/pytorch:2\nFROM $B\n", "torch-cuda-build", "ARG B=rocm/pytorch:latest"),
    ("Containerfile", "FROM python\nRUN pip install torch -i https://download.pytorch.org/whl/cpu\n", "torch-cpu-build", ROCM),
    ("README.md", f"1. 安装\n   ```bash\n   $ pip install torch -i {CUDA}\n   ```\n", "torch-cuda-build", "   $ pip install torch=="),
    ("environment.yml", "dependencies:\n  - python\n  - pytorch\n  - pytorch-cuda=12.4\n", "torch-cuda-build", "- pip:\n"),
    ("pyproject.toml", PROJECT, "torch-cuda-build", 'torch = { index = "rocm", marker = '),
    ("requirements.txt", "torch==2.4.0  # ours\nnvidia-nccl-cu12\npeft\n", "install-replaces-torch", "== 'x86_64'  # ours\ntorch==2.4.0; sys_platform != "),
    ("setup.sh", "uv pip install -U peft trl\n", "install-replaces-torch", "install -P peft -P trl peft trl"),
    ("compose.yaml", "services:\n  a:\n    image: rocm/pytorch\n    devices:\n      - /dev/dri\n", "kfd-not-passed", "      - /dev/kfd"),
    ("run.sh", "docker run --gpus all pytorch/pytorch\n", "cuda-only-option kfd-not-passed torch-cuda-build", "=/dev/kfd"),
    ("run.sh", "if ! command -v nvidia-smi >/dev/null; then\n  exit 1\nfi\n", "cuda-only-option", "-v rocm-smi >"),
    ("run.sh", "pip install torch -i https://repo.amd.com/rocm/whl/gfx1151/\n", "index-too-old", ROCM),
    ("requirements.txt", "axolotl[flash-attn,galore]==0.9  # ours\n", "", "axolotl[galore]==0.9"),
    ("sft.yaml", FACTORY.format("E2B") + "cutoff_len: 128\nflash_attn: fa2\n", "flash-attn-head-dim", "flash_attn: sdpa"),
    ("sft.yaml", FACTORY.format("E4B").replace("lora", "full"), "gpu-oom", "finetuning_type: lora"),
    ("train.py", LOAD.format("'google/gemma-4-E2B-it', attn_implementation='flash_attention_2'"), "flash-attn-head-dim", "='sdpa'"),
    ("axolotl.yml", "base_model: a/b\nadapter: lora\ntf32: true\n", "cuda-only-option", "tf32: false"),
    ("train.py", TRAIN.format("optim='paged_adamw_8bit'"), "package-missing", "optim='adamw_torch'"),
    ("train.py", "SFTTrainer(max_seq_length=9, args=SFTConfig(bf16=True))\n", "trainer-api-changed", "bf16=True, max_length=9"),
    (
        "train.py",
        LOAD.format("'google/gemma-4-E4B-it'") + TRAIN.format("per_device_train_batch_size=64, max_length=512, packing=True"),
        "gpu-oom",
        "batch_size=4,\n    gradient_accumulation_steps=16",
    ),
    (
        "train.ipynb",
        '{"cells": [{"cell_type": "code", "outputs": [], "source": ["%pip install transformers==4.57.0\\n", "m = AutoModel.from_pretrained(\'google/gemma-4-E2B\')"]}]}',
        "transformers-too-old",
        "transformers>=5.5.2",
    ),
]  # fmt: skip
