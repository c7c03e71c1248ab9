"""A notebook runs in real IPython, in the job's own Python, and installs nothing."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import rocm_doctor
from rocm_doctor.attempts.instruments import Instruments
from rocm_doctor.attempts.job import job_command
from rocm_doctor.attempts.observing import observing
from rocm_doctor.core.errors import InputError
from rocm_doctor.in_target.observer.notebooks import installs
from tests.support.jobs import PLAIN


def written(folder, *cells):
    listed = [{"cell_type": "markdown", "source": "# Title"}, *({"cell_type": "code", "source": c} for c in cells)]
    (folder / "A.IPYNB").write_text(json.dumps({"cells": listed}))
    return folder / "A.IPYNB"


def ran(folder, python, *cells):
    """The first cell is number 2."""
    (folder / "home").mkdir()
    with observing() as observation:
        env = {**os.environ, **observation.variables(Instruments(heartbeat=True)), "HOME": str(folder / "home")}
        command = job_command([str(written(folder, *cells))], str(python), observation.scratch)
        done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done, observation.record


@pytest.mark.parametrize("lent", [True, False])
def test_what_works_in_a_kernel_works(tmp_path, training_python, lent):
    done, record = ran(
        tmp_path,
        training_python if lent else sys.executable,
        "import os, sys, pickle, IPython, pygments\nassert get_ipython().user_ns is globals()\nname = 'b'",
        f"assert ('/lent/' in IPython.__file__) == {lent} and '/lent/' not in pygments.__file__",
        "!mkdir {os.path.join('a', name)} \\\n  -p\n%cd a\n%env COLOUR=red",
        "def make(cmd):\n    !touch {cmd}\nmake('local')\nassert os.path.exists('local')",
        "%%writefile {name}/script.py\nfrom_script = 7",
        "%run b/script.py\nimport b.script\nassert from_script == b.script.from_script",
        "%%bash\nset -e\npip install \\\n  absent && echo \\\n $COLOUR > colour",
        "%%capture shown\nprint('hidden')\n!echo also",
        "assert shown.stdout.split() == ['hidden', 'also']\nlines = !cat colour\nassert lines == ['red']",
        "%%time\nimport asyncio\nclass Mine: pass\npickle.dumps(Mine())",
        "await asyncio.sleep(0)\ndisplay(IPython.display.HTML('x'))\n%time timed = 1\n%clear\n%load_ext autoreload",
        "%pip install one\n%conda install two\n!{sys.executable} -m pip uninstall -y three; touch after",
        "pip install four",
        "import subprocess\nsubprocess.check_call([sys.executable, '-m', 'pip', 'install', 'five'])\nexit()",
        f"%run {Path(rocm_doctor.__file__).parents[1]}/install.py\n%load_ext rocm_doctor\n%rocm_doctor heal",
        "!rocm-doctor fix --yes\nassert timed and os.path.exists('after') and _exit_code == 0\nprint('the end')",
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "the end"), done.stdout
    last_words = ["absent", "one", "two", "three", "four", "five", "install.py", "rocm_doctor", "heal", "--yes"]
    assert [os.path.basename(line.split()[-1]) for line in record.all("withheld")] == last_words
    assert not [*(tmp_path / "home").iterdir(), *record.all("raised"), *record.all("unseen")]


@pytest.mark.parametrize(
    ("cell", "line", "error"),
    [
        ("\n\n!echo a \\\n b \\\n c\nwrong(0)", 6, "ZeroDivisionError"),
        ("%%time\n\nx = 1\nwrong(0)", 4, "ZeroDivisionError"),
        ("%%capture\n%%time\nwrong(0)", 3, "ZeroDivisionError"),
        ("open('s.py', 'w').write('1 / 0')\n%run s.py", None, "ZeroDivisionError"),
        ("x = 1\nwrong(0) wrong", 2, "SyntaxError"),
        ("%%bash\nexit 3", None, "CalledProcessError"),
        ("raise SystemExit(4)", None, "SystemExit"),
    ],
)
def test_a_failing_cell_ends_the_job_with_a_plain_traceback(tmp_path, training_python, cell, line, error):
    done, record = ran(tmp_path, training_python, "def wrong(n):\n    return 1 / n", cell, "print('went on')")
    (raised,) = record.all("raised")
    assert done.returncode and "went on" not in done.stdout and "\x1b" not in done.stdout
    assert raised.report in done.stdout and error in raised.report.splitlines()[-1]
    if line:
        lines = raised.report.splitlines()
        at = max(at for at, text in enumerate(lines) if "cell 3" in text)
        assert f'File "A.IPYNB, cell 3", line {line}' in lines[at] and "wrong(0)" in lines[at + 1]


def test_a_python_that_no_copy_of_ipython_fits_is_refused_beforehand(tmp_path):
    (python := tmp_path / "python").write_text("#!/bin/sh\necho '[\"3.8.18\", false]'\n")
    python.chmod(0o755)
    with pytest.raises(InputError, match=r"Python 3\.8\.18.*pip install ipython"):
        job_command([str(written(tmp_path, "1"))], str(python), tmp_path)


@pytest.mark.parametrize(
    "script",
    [
        "^pip3.11 -q install 'a>=1' 2>&1 | tail -1",
        "cd x && ^uv pip install -e . && python train.py",
        "^A=1 sudo -E apt-get -y \\\n  install git; ls",
        "if ! ^/opt/conda/bin/conda install a; then ^$PYTHON -u -m pip install a; fi",
        "yes | ^pip uninstall a # it's; pip install b\n^conda run -n env pip install c",
        "bash -lc '^pip install a && python train.py'",
        "cat > notes <<'END'\ndon't\npip install a\nEND\n(^python setup.py develop)",
        "echo 'a; pip install b'; pip list | grep install; pip show a",
        "uv run train.py --mode add; timeout 9 python train.py --out rocm-doctor",
        "git clone host/rocm-doctor; ^sh rocm-doctor/install.sh; sh other/install.sh",
    ],
)
def test_only_the_commands_that_install_are_withheld(script):
    assert installs.without_installs(script.replace("^", "")) == script.replace("^", "true ")


@pytest.mark.slow
def test_a_notebook_is_rehearsed_and_a_crash_under_it_is_not_hidden(tmp_path, training_python, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = ["!pip install absent", "%%time\n" + PLAIN.replace("3000", "3")]
    result = rocm_doctor.rehearse(written(tmp_path, *cells), python=training_python, steps=6)
    assert (result.outcome, result.withheld, result.forecast.steps) == ("passed", ("pip install absent",), 300)
    cells += ["%%writefile merge.py\n{}['adapter']", "!python merge.py"]
    result = rocm_doctor.rehearse(written(tmp_path, *cells), python=training_python, steps=6)
    assert result.outcome != "passed" and "KeyError" in str(result.findings)
