import asyncio
import json
import threading
import time
from importlib import import_module
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from textual.events import Paste
from textual.widgets import TabbedContent

from rocm_doctor.changes.transaction import Transaction
from rocm_doctor.environment.environment import Environment
from rocm_doctor.machine.snapshot_file import load_snapshot
from rocm_doctor.repair.plan import Plan
from rocm_doctor.reports.documents import to_json
from rocm_doctor.smoke_run.result import SmokeResult
from rocm_doctor.tui.pane import Pane
from tests.support.machines import HEALTHY, diagnosis_of, gpu, live, machine
from tests.support.stand_ins import OLD_STACK, ROCM_TORCH, tree
from tests.tui.driving import using
from tests.tui.scenes import CLOUD_IMAGE, LOG, stage

pytestmark = pytest.mark.anyio


@pytest.fixture
def old(environment):
    return environment(*ROCM_TORCH, *OLD_STACK)


def repairing(target):
    asked = {"python": str(target.folder), "static": True, "gpus": ("gfx942",)}
    return using(asked, torch_index=str(target.world.wheelhouse))


async def test_a_whole_fix_and_its_undo(old):
    before = tree(old.folder)
    async with repairing(old) as user:
        assert "▶ ✗ Libraries" in user.screen
        await user.press("2", "a")
        assert "~ transformers     4.57.6 → 5." in user.screen
        await user.press("enter", "n")
        assert tree(old.folder) == before
        await user.press("a", "y")
        assert "Turn the guard on?" in user.screen
        await user.press("n")
        assert "-  transformers-too-old" in user.screen, "no tick, since --static imported nothing"
        assert old.versions()["transformers"].startswith("5.")
        await user.press("u")
        assert "~ transformers     5.20.0 → 4.57.6" in user.screen
        await user.press("y")
        assert "[x] transformers-too-old" in user.screen
    assert tree(old.folder) == before


@pytest.mark.slow
async def test_the_guard_is_turned_on_and_off(old):
    before = tree(old.folder)
    async with repairing(old) as user:
        await user.press("2", "g", "y")
        assert "✓ The guard is on" in user.screen
        assert old.pip("install", "torch==2.16.0").returncode == 1
        await user.press("g")
        assert "Lift the guard?" in user.screen
        await user.press("y")
    assert tree(old.folder) == before


async def test_breaking_a_pin_is_asked_about_by_itself(old):
    before = tree(old.add("vllm==0.11.0").folder)
    async with repairing(old) as user:
        await user.press("2", "space", "a")
        assert "vllm 0.11.0 requires transformers<5" in user.screen
        await user.press("n")
        assert "--inherit-torch" in user.screen
    assert tree(old.folder) == before


async def test_a_system_interpreter_is_named_as_such_before_the_plan(monkeypatch):
    stage(monkeypatch, threading.Event(), replace(CLOUD_IMAGE, python=replace(CLOUD_IMAGE.python, kind="system")))
    async with using(size=(80, 24)) as user:
        await user.press("2", "a")
        assert user.screen.index("This is a system interpreter") < user.screen.index("~ transformers")


@pytest.mark.parametrize(("tab", "key", "shown"), [("2", "a", "Apply this?"), ("3", "s", "120/200")])
async def test_work_in_progress_ends_before_its_widgets_go(monkeypatch, tab, key, shown):
    async def linger(_pane):
        await asyncio.sleep(0.2)  # As on a busy machine: the cancelled thread returns while the screen is half gone.

    stage(monkeypatch, threading.Event(), CLOUD_IMAGE if tab == "2" else HEALTHY)
    monkeypatch.setattr(Pane, "on_unmount", linger, raising=False)
    async with using() as user:
        await user.press(tab)
        await user.pilot.press(key)
        await user.until(lambda: shown in user.screen)
    assert user.app.return_code == 0


async def test_quitting_while_a_tab_loads_is_no_crash(monkeypatch):
    def quit_meanwhile(name):
        user.app.call_from_thread(user.app.action_quit)
        time.sleep(0.2)
        return import_module(name)

    stage(monkeypatch, threading.Event())
    monkeypatch.setattr("rocm_doctor.tui.app.importlib", SimpleNamespace(import_module=quit_meanwhile))
    async with using() as user:
        user.app.action_open("pin")
        await user.until_closed()
    assert user.app.return_code == 0


async def test_a_tab_that_was_asked_for_just_after_the_quit_stays_shut(monkeypatch):
    stage(monkeypatch, threading.Event())
    async with using() as user:
        tabs = user.app.main.query_one(TabbedContent)
        user.app.call_later(user.app.exit)
        user.app.post_message(TabbedContent.TabActivated(tabs, tabs.get_tab("pin")))
        await user.until_closed()
    assert user.app.return_code == 0 and "pin" not in user.app.panes


@pytest.mark.parametrize("keys", [("m",), ("i",), ("2", "a")])
async def test_ctrl_c_quits_from_a_dialog(monkeypatch, keys):
    stage(monkeypatch, threading.Event())
    async with using() as user:
        await user.press(*keys)
        assert user.app.screen is not user.app.main
        await user.pilot.press("ctrl+c")
        await user.until_closed()
    assert user.app.return_code == 0


async def test_quitting_during_a_fix_rolls_it_back(old, monkeypatch):
    before, swapped, swap = tree(old.folder), threading.Event(), Transaction.apply

    def swap_then_wait_for_the_quit(self, actions):
        swap(self, actions)
        swapped.set()
        self.cancel.wait(60)

    monkeypatch.setattr(Transaction, "apply", swap_then_wait_for_the_quit)
    async with repairing(old) as user:
        await user.press("2", "a")
        await user.pilot.press("y")
        await user.until(swapped.is_set)
        assert tree(old.folder) != before
        await user.pilot.press("q")
        await user.until(lambda: user.app.return_code is not None)
        assert tree(old.folder) == before


@pytest.mark.slow
async def test_pin_exports_and_installs(old, tmp_path):
    async with repairing(old) as user:
        await user.press("4", "o", "e")
        await user.answer(tmp_path / "requirements.txt")
        assert "torch==2.13.0+rocm7.2" in (tmp_path / "requirements.txt").read_text()
        await user.press("i")
        await user.answer(tmp_path / "new")
        await user.press("y", "y")
        assert user.app.diagnosis.report.python == str(tmp_path / "new/bin/python")
        assert not user.app.diagnosis.report.errors


@pytest.mark.slow
async def test_a_wrong_interpreter_is_explained_and_another_can_be_chosen(old):
    async with using({"python": "/no/such", "static": True}) as user:
        assert "There is no interpreter at /no/such" in user.screen
        await user.press("2", "a", "u", "3", "s", "4", "1", "i")
        await user.answer(old.folder)
        assert "transformers-too-old" in user.screen


async def test_layers_fill_in_while_the_live_probes_run(monkeypatch):
    done = threading.Event()

    def diagnose(_request, on_static, _cancel):
        on_static(diagnosis_of(HEALTHY))
        done.wait(60)
        return diagnosis_of(machine(live=live()))

    stage(monkeypatch, done, HEALTHY)
    async with using() as user:
        monkeypatch.setattr("rocm_doctor.machine.diagnosis.diagnose", diagnose)
        await user.pilot.press("r")
        await user.until(lambda: "testing…" in user.screen)
        assert "✓ GPU" in user.screen
        done.set()
        await user.settle()
        assert "tested on the GPU in bf16, fp16, fp32" in user.screen


@pytest.mark.slow
async def test_a_snapshot_can_be_filtered_copied_and_exported_but_not_changed(tmp_path):
    (tmp_path / "s.json").write_text(to_json(CLOUD_IMAGE))
    async with using({"snapshot_file": tmp_path / "s.json"}) as user:
        await user.press("slash", "s", "h", "m", "enter", "c")
        assert "transformers-too-old" not in user.screen
        assert user.app.clipboard.startswith("docker run --shm-size")
        for name in ("r.json", "r.snapshot.json", "r.md"):
            await user.press("e")
            await user.answer(tmp_path / name)
        assert json.loads((tmp_path / "r.json").read_text())["findings"][0]["id"] == "torchvision-mismatch"
        assert load_snapshot(tmp_path / "r.snapshot.json") == CLOUD_IMAGE
        assert "### shm-too-small" in (tmp_path / "r.md").read_text()
        for keys in (("2", "a"), ("u",), ("3", "s"), ("4", "i")):
            await user.press(*keys)
            assert user.app.screen is user.app.main
            assert not user.app.machine_in_use()


async def test_escape_cancels_a_smoke_run(monkeypatch):
    stage(monkeypatch, threading.Event(), HEALTHY)
    async with using() as user:
        await user.press("3", "down")
        await user.pilot.press("s")
        await user.until(lambda: "120/200" in user.screen)
        await user.press("escape")
        assert "Cancelled." in user.screen


@pytest.mark.slow
async def test_heal_leaves_out_the_fixes_that_were_unticked(old):
    before = tree(old.folder)
    async with repairing(old) as user:
        await user.press("2")
        for _fix in user.app.panes["fix"].chosen:
            await user.press("space", "down")
        await user.press("h")
        await user.until(lambda: user.app.step_after_run or user.app.screen is not user.app.main)
        assert "FAILED" in user.screen and "transformers-too-old" in user.screen
    assert tree(old.folder) == before


@pytest.mark.slow
async def test_escape_at_the_guards_offer_is_said_to_decline_it_and_keeps_the_repair(old):
    async with repairing(old) as user:
        await user.press("2")
        assert "u" not in user.footer
        await user.press("a", "y")
        assert "Turn the guard on?" in user.screen and "roll" not in user.screen and "Close" not in user.screen
        await user.press("escape")
        assert "u" in user.footer
    assert old.versions()["transformers"].startswith("5.") and old.pip("install", "torch==2.16.0").returncode == 0


async def test_a_heal_without_a_gpu_has_one_verdict_and_one_next_step_in_every_tab(monkeypatch, environment):
    run = SmokeResult(verdict="pass", outcome="passed", summary="It trains.", recipe="tiny", model="tiny")
    without_gpu = machine(gpus=(), driver={"kfd": "missing"})
    stage(
        monkeypatch, threading.Event(), replace(without_gpu, python=Environment.find(str(environment().folder)).python)
    )
    monkeypatch.setattr("rocm_doctor.workflows.fix.diagnose", lambda *_given, **_named: user.app.diagnosis)

    def proven(_request, diagnosis, _options, _mirrors, dialogue):
        dialogue.report(run)
        return diagnosis, None, run, None

    monkeypatch.setattr("rocm_doctor.workflows.heal.try_and_prove", proven)
    monkeypatch.setattr("rocm_doctor.workflows.fix.make_plan", lambda *_given: Plan())
    async with using(size=(80, 24)) as user:
        await user.press("h")
        await user.until(lambda: user.app.step_after_run)
        assert "FAILED" in user.screen and "PASSED" not in user.screen and user.screen.count("Next:") == 1
        for tab in "12":
            await user.press(tab)
            assert f"Next: {user.app.step_after_run.command}"[:60] in user.hint


async def test_pin_offers_no_export_of_wheels_that_it_could_not_choose(monkeypatch):
    stage(monkeypatch, threading.Event(), machine(gpus=(), driver={"kfd": "missing"}, without=["torch"], torch=None))
    async with using(size=(80, 24)) as user:
        await user.press("4")
        assert "no wheels" in user.hint and not {"e", "i", "o"} & set(user.footer)


async def test_escape_leaves_the_log_and_a_paste_still_reaches_it(monkeypatch):
    stage(monkeypatch, threading.Event())
    async with using() as user:
        await user.press("5", "escape")
        user.app.post_message(Paste(LOG))
        await user.until(lambda: "torchvision-mismatch" in user.screen)
        await user.press("1")
        assert user.app.active_tab == "diagnose"


async def test_foreign_text_stays_text(monkeypatch):
    stage(monkeypatch, threading.Event(), machine(gpus=(gpu("gfx1031", name="[red]x[/]\x1b[2J[@click=a]"),)))
    async with using() as user:
        assert "[red]x[/][@click=a]" in user.screen
        await user.press("5")
        user.app.post_message(Paste("\x1b[31m[/b]RuntimeError: HIP error: invalid device function\r\n"))
        await user.until(lambda: "gfx-not-in-build" in user.screen)
        assert "\x1b" not in user.screen


@pytest.mark.slow
async def test_the_mouse_the_palette_and_the_theme(monkeypatch):
    stage(monkeypatch, threading.Event())
    async with using() as user:
        await user.pilot.click("#--content-tab-fix")
        await user.settle()
        await user.pilot.click("#apply")
        await user.settle()
        await user.pilot.click("#no")
        await user.settle()
        assert "Nothing was changed." in user.screen
        await user.pilot.press("ctrl+p", *"dark")
        await user.until(lambda: "Light or dark" in user.screen and "Go to" not in user.screen)
        await user.pilot.press("enter")
        await user.until(lambda: not user.app.current_theme.dark)


@pytest.mark.slow
async def test_h_does_the_whole_job_on_the_rows_that_were_given(old, monkeypatch, tmp_path):
    runs = []

    def smoke(plan, *_rest):
        runs.append(plan)
        return SmokeResult(verdict="pass", outcome="passed", summary="It trains.", recipe="tiny", model="tiny")

    monkeypatch.setattr("rocm_doctor.workflows.smoke.run_smoke", smoke)
    (tmp_path / "rows.csv").write_text("text,label")
    async with repairing(old) as user:
        await user.press("3", "d")
        await user.answer(tmp_path / "absent.csv")
        assert "There is no data file" in user.screen
        await user.press("d")
        await user.answer(tmp_path / "rows.csv")
        await user.answer("label=kind")
        await user.press("1", "h")
        await user.until(lambda: "Apply this?" in user.screen)
        await user.press("y", "n")
        assert "PASSED: It trains." in user.screen and not user.app.diagnosis.report.errors
    assert (runs[0].options.data, runs[0].options.columns) == (tmp_path / "rows.csv", "label=kind")
    assert old.versions()["transformers"] == "5.20.0"


@pytest.mark.slow
async def test_j_rehearses_a_command_in_the_examined_environment(old):
    async with repairing(old) as user:
        await user.press("3", "j")
        await user.until(lambda: "whole command" in user.screen and user.app.screen is not user.app.main)
        await user.answer("python -c 'import transformers as t; print(t.__version__, 6 * 7)'")
        await user.until(lambda: "NOT PROVEN" in user.screen)
        await user.press("v")
        assert f"{old.versions()['transformers']} 42" in user.screen


@pytest.mark.slow
async def test_quitting_does_not_wait_for_the_check_after_a_fix(old, tmp_path):
    """Once transformers is replaced, importing torch takes ten minutes."""
    began = f"open({str(tmp_path / 'began')!r}, 'w')"
    slow = f"import time, transformers\nif transformers.__version__ > '5': {began}; time.sleep(600)"
    (old.site / "torch/__init__.py").write_text(slow)
    before = tree(old.folder)
    async with using({"python": str(old.folder), "gpus": ("gfx942",)}) as user:
        await user.press("2", "a")
        await user.pilot.press("y")
        await user.until((tmp_path / "began").exists)
        await user.pilot.press("q")
        await user.until(lambda: user.app.return_code is not None)
    assert tree(old.folder) == before
