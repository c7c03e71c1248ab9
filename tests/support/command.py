"""Run the real command line in a child."""

import json
import os
import subprocess
import sys

DOCTOR = [sys.executable, "-m", "rocm_doctor"]


def doctor(*words, env=None, **options):
    command = [*DOCTOR, *map(str, words)]
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True} | options
    return subprocess.run(command, env=os.environ | (env or {}), **options)


def document(*words, **options):
    return json.loads(doctor(*words, "--json", **options).stdout)
