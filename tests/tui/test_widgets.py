"""The pane of lines, under the layouts that a busy machine brings about."""

import pytest
from textual.app import App

from rocm_doctor.reports.lines import Line
from rocm_doctor.tui.widgets import LinesView


@pytest.mark.anyio
async def test_a_short_text_stays_at_the_top_through_a_further_layout_and_a_long_one_shows_its_end():
    async with (app := App()).run_test(size=(40, 10)) as pilot:
        await app.mount(view := LinesView())

        async def shown():
            for _layout in range(3):
                view.refresh(layout=True)
                await pilot.pause(0.05)
            return [strip.text[:8].strip() for strip in app.screen._compositor.render_strips()]

        view.add([Line("first")])
        assert (await shown())[0] == "first"
        view.add([*[Line("more")] * 30, Line("last")])
        assert (await shown())[-1] == "last"
