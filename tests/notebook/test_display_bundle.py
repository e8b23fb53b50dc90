"""A quick test, so that it also runs on the lowest versions of ipywidgets and anywidget."""

from unittest.mock import patch

from rxaisdk import ChatController
from rxaisdk.testing import ScriptedTransport


async def test_a_cell_gets_the_widgets_view():
    from rxaisdk.notebook import ChatWidget

    widget = ChatWidget(ChatController(ScriptedTransport([])))
    with patch("IPython.display.display") as display:
        widget._ipython_display_()
    (bundle,) = display.call_args_list[0].args
    assert bundle["application/vnd.jupyter.widget-view+json"]["model_id"] == widget.model_id
