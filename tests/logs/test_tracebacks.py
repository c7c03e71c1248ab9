from rocm_doctor.logs.tracebacks import crashes_in, last_crash, lines_of

AT_SHUTDOWN = """\
Traceback (most recent call last):
  File "/job/train.py", line 9, in <module>
KeyError: 'eval_f1'
Exception ignored in: <function tqdm.__del__ at 0x7f00>
Traceback (most recent call last):
  File "/venv/lib/python3.11/site-packages/tqdm/std.py", line 1148, in __del__
TypeError: 'NoneType' object is not callable
"""


def test_an_exception_that_python_ignored_is_not_the_crash():
    assert last_crash(crashes_in(lines_of(AT_SHUTDOWN))).root.type == "KeyError"
