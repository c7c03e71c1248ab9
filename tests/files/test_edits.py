"""What a correction must leave as it was: other environments, other services, and the rest of a requirement."""

import pytest
from msgspec.structs import replace
from ruamel.yaml import YAML

from rocm_doctor.core.files.places import Place
from rocm_doctor.files.correcting import correct
from rocm_doctor.workflows.fix_files import FileFixResult
from tests.files.job_samples import CUDA, LOAD
from tests.files.test_jobs import CASE, corrected, problems, written

CUDA_IMAGE = "pytorch/pytorch:2.3.0-cuda12.1-cudnn8-runtime"


def correction(folder, name, text, *, here=False):
    return correct([written(folder, **{name: text})], CASE, lambda finding: True, (), here=here)


def after(folder, name, text, *, here=False):
    return next((saved.text for saved in correction(folder, name, text, here=here).after.values()), text)


@pytest.mark.parametrize(
    ("made", "pip"),
    [
        ("python3 -m venv /tmp/e", "/tmp/e/bin/pip"),
        ("V=$HOME/e; python -m venv --prompt mine $V", '"$V/bin/python" -m pip'),
        ("python -m virtualenv e", "pip --python e/bin/python"),
        ("virtualenv -p python3 e; export PATH=$PWD/e/bin:$PATH", "pip"),
        ("python -m venv e; . ./e/bin/activate", "pip"),
        ("conda create -y -n python312 python=3.12", "conda run -n python312 pip"),
        ("conda create -y --name=e python", "/opt/conda/envs/e/bin/pip"),
        ("mamba create -y -p ./e python", "mamba run --prefix ./e python -m pip"),
        ("conda create -n e python; conda create -n f python; conda activate e", "pip"),
        ("uv venv --python 3.12", "uv pip"),
        ("uv venv e", "VIRTUAL_ENV=e uv pip"),
        ("true", "/opt/made-elsewhere/bin/pip"),
        ("true", "conda run -n made-elsewhere pip"),
    ],
)
def test_another_environment_gets_a_rocm_torch_of_its_own(tmp_path, made, pip):
    command = f"{pip} install torch==2.4.0 peft\n"
    first, last = after(tmp_path, "a.sh", f"{made}\n{command}").splitlines(keepends=True)[1].split(" && ")
    assert first.startswith(f"{pip} install torch==") and "+rocm" in first and last == f"{pip} install peft\n"


@pytest.mark.parametrize(
    "lines",
    [
        "python -m venv e; pip",
        "python -m venv e; source e/bin/activate; deactivate; /usr/bin/pip",
        "python -m venv --system-site-packages e; e/bin/pip",
        "conda create -n e python; conda run -n e true; conda activate base; pip",
        "uv venv; export UV_SYSTEM_PYTHON=1; uv pip",
    ],
)
def test_the_torch_that_is_there_stays(tmp_path, lines):
    assert after(tmp_path, "a.sh", f"{lines} install torch==2.4.0 peft\n") == f"{lines} install peft\n"


@pytest.mark.parametrize(
    "lines",
    [
        "RUN python -m venv /v && /v/bin/pip",
        'RUN python -m venv /v\nENV PATH="/v/bin:$PATH"\nFROM first\nRUN pip',
        'RUN conda create -n v python\nSHELL ["conda", "run", "-n", "v", "/bin/bash", "-c"]\nRUN pip',
    ],
)
def test_an_images_torch_is_not_that_of_a_new_environment_in_it(tmp_path, lines):
    assert "+rocm" in after(tmp_path, "Dockerfile", f"FROM rocm/pytorch AS first\n{lines} install torch peft\n")


def test_each_environment_keeps_its_own_packages(tmp_path):
    text = after(tmp_path, "a.sh", "uv venv a; uv venv b\n" + "".join(f"uv pip install -p {e} peft\n" for e in "aba"))
    assert ["+rocm" in line for line in text.splitlines()] == [False, True, True, False]


def test_what_moves_from_conda_to_pip_stays_in_its_environment(tmp_path):
    text = after(tmp_path, "a.sh", "conda create -n e python\nconda install -n e numpy peft\n")
    assert text.count("conda run -n e pip install") == text.count("pip install") == 2


def services(folder, text):
    return YAML(typ="safe").load(after(folder, "compose.yaml", text))["services"]


RESERVED = "{resources: {reservations: {devices: [{driver: nvidia}]}}}"


@pytest.mark.parametrize(
    ("top", "one", "other"),
    [
        ("x-gpu: &g\n  runtime: nvidia\n", "<<: *g\n    image: IMAGE", "image: IMAGE\n    <<: *g"),
        ("x: &g\n  runtime: nvidia\n  # ours\n  gpus: all\n", "<<: *g\n    image: IMAGE", "{image: 'IMAGE', <<: *g}"),
        ("x-all: &g\n  image: IMAGE\n  gpus: all\n", "<<: *g", "<<: [*g]"),
        ("", f"image: &i IMAGE\n    deploy: &d {RESERVED}", "deploy: *d\n    image: *i"),
        ("", f"image: IMAGE\n    deploy: {RESERVED}", "gpus: all\n    image: IMAGE"),
    ],
)  # fmt: skip
def test_every_service_is_converted(tmp_path, top, one, other):
    text = f"{top}services:\n  one:\n    {one}\n  other:\n    {other}\n".replace("IMAGE", CUDA_IMAGE)
    converted = {"image": "rocm/pytorch:latest", "devices": ["/dev/kfd", "/dev/dri"], "shm_size": "16g"}
    assert services(tmp_path, text) == {"one": converted, "other": converted}


def test_a_service_that_stays_with_nvidia_keeps_the_shared_request(tmp_path):
    text = f"x: &g\n  gpus: all\nservices:\n  a: {{<<: *g, image: '{CUDA_IMAGE}'}}\n  b: {{<<: *g, image: our/own}}\n"
    assert services(tmp_path, text)["b"] == {"gpus": "all", "image": "our/own"}
    assert "cuda-only-option" in {finding.id for finding in correction(tmp_path, "compose.yaml", text).left}


def test_a_cuda_image_on_amds_gpu_is_a_fault_beside_a_sound_service(tmp_path):
    service = "    image: {}\n    devices: [/dev/kfd, /dev/dri]\n"
    text = f"services:\n  a:\n{service.format('rocm/pytorch')}  b:\n{service.format(CUDA_IMAGE)}"
    assert [finding.id for finding in problems(written(tmp_path, **{"compose.yaml": text}))] == ["torch-cuda-build"]


def test_one_corrected_line_does_not_excuse_the_next(tmp_path):
    text = f"FROM {CUDA_IMAGE} AS a\nFROM python\nRUN pip install torch -i {CUDA} flash-attn-3\n"
    assert "cu12" not in after(tmp_path, "Dockerfile", text).replace("cuda12", "cu12")


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("requirements.txt", 'bitsandbytes[test]{} ; python_version < "3.99"  # ours\n'),
        ("a.sh", "pip install \"bitsandbytes{}; sys_platform=='linux'\"\n"),
    ],
)
def test_new_bounds_keep_the_extras_and_the_marker(tmp_path, name, form):
    bounds = f">={CASE.tables.newest_bitsandbytes}"
    assert after(tmp_path, name, form.format(">=0.40,<0.42")) == form.format(bounds)


def test_a_tokenizer_follows_its_model_and_a_folder_does_not(tmp_path):
    text = "M = 'google/gemma-4-31B-it'\nout = M + '-mine'\nAutoProcessor.from_pretrained(M)\n" + LOAD.format("M")
    text += "SFTTrainer(model, args=SFTConfig(per_device_train_batch_size=1), peft_config=LoraConfig(r=256))"
    lines = after(tmp_path, "a.py", text).splitlines()
    smaller = lines[2].removeprefix("AutoProcessor.from_pretrained(").removesuffix(")")
    assert lines[:2] == text.splitlines()[:2] and "gemma-4" in smaller and "31B" not in smaller and smaller in lines[4]


def test_a_model_that_does_not_exist_is_corrected_for_all_its_readers(tmp_path):
    wrong, real = next(iter(CASE.tables.mistaken_ids.items()))
    form = "M = '{}'\nSFTConfig(run_name=M)\n" + LOAD.format("M, **options")
    assert after(tmp_path, "a.py", form.format(wrong)) == form.format(real)


def test_a_constant_with_one_reader_is_edited_itself(tmp_path):
    assert (
        corrected(written(tmp_path, **{"a.py": "T = True\nprint(T)\nSFTConfig(tf32=T)\n"}))
        == b"T = False\nprint(T)\nSFTConfig(tf32=T)\n"
    )


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("args = parse()\nc = SFTConfig(seed=1)\nSFTTrainer(c, max_seq_length=args.n)\n", "1, max_length=args.n"),
        ("c = SFTConfig(seed=1)\nN = 9\nSFTTrainer(args=c, max_seq_length=N)\n", "seed=1, max_length=9"),
        ("Q = False\nM.from_pretrained('a/b', load_in_4bit=Q)\n", 'config={"load_in_4bit": True} if Q else None'),
    ],
)  # fmt: skip
def test_a_rewritten_argument_still_follows_its_variable(tmp_path, text, kept):
    assert kept in after(tmp_path, "a.py", text, here=True)


@pytest.mark.parametrize("harm", ["True, bf16=False", "False, tf32=False", "False, ("])
def test_a_harmful_edit_is_withdrawn_and_the_others_are_made(tmp_path, monkeypatch, harm):
    def set_to(place, value):
        spot = place.value._replace(end=place.value.end + len(", bf16=True"))
        return tuple(replace(edit, setting="tf32") for edit in spot.replaced(harm))

    monkeypatch.setattr(Place, "set_to", set_to)
    result = correction(
        tmp_path, "a.py", "SFTConfig(tf32=True, bf16=True,\n  no_cuda=False, max_seq_length=9)\n", here=True
    )
    assert next(iter(result.after.values())).text.startswith(
        "SFTConfig(tf32=True, bf16=True,\n  use_cpu=False, max_length=9"
    )
    assert [finding.id for finding in result.withdrawn] == ["cuda-only-option"]
    assert not FileFixResult(status="applied", diff="", corrected=(), left=result.left, withdrawn=result.withdrawn).ok


def test_a_torch_for_another_platform_stays(tmp_path):
    for_a_mac = "torch==2.2.0; sys_platform == 'darwin'\n"
    assert after(tmp_path, "requirements.txt", f"{for_a_mac}torch==2.4.0; sys_platform == 'linux'\n") == for_a_mac


@pytest.mark.parametrize(
    ("more", "later", "steps"), [("", "c.gradient_accumulation_steps = 2\n", "steps = 32\n"), (", **more", "", "=64")]
)
def test_an_accumulation_that_is_set_elsewhere_is_not_set_twice(tmp_path, more, later, steps):
    config = f"c = SFTConfig(per_device_train_batch_size=64, max_length=512, packing=True{more})\n{later}"
    text = LOAD.format("'google/gemma-4-E4B-it'") + config + "SFTTrainer(model, args=c, peft_config=LoraConfig())\n"
    assert steps in (new := after(tmp_path, "a.py", text)) and new.count("accumulation") == text.count("accumulation")


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("run.sh", f"docker run --gpus all {CUDA_IMAGE}\n", "`--gpus all`"),
        ("compose.yaml", f"services:\n  a:\n    image: {CUDA_IMAGE}\n    runtime: nvidia\n", "`runtime: nvidia`"),
        ("compose.yaml", f"services:\n  a:\n    image: {CUDA_IMAGE}\n    deploy: {RESERVED}\n", "`driver: nvidia`"),
    ],
)
def test_the_advice_names_the_request_to_remove(tmp_path, name, text, named):
    assert any(named in finding.fix.summary for finding in correction(tmp_path, name, text).made)
