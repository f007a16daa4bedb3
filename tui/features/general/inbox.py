"""/inbox: the pending user requests."""

from harness_tui.tui.base_app import BaseApp
from harness_tui.tui.command import Command
from harness_tui.tui.dialogs.picker import Picker, PickerItem


async def show_inbox(app: BaseApp, arguments: str) -> None:
    pending_requests = app.pending_requests
    if len(pending_requests.requests_by_id) <= 1:
        return (
            pending_requests.open_request(min(pending_requests.requests_by_id))
            if pending_requests.requests_by_id
            else app.status_line.flash_message("Nothing needs you")
        )
    dialogs = {id_: pending_requests.create_dialog(id_) for id_ in pending_requests.requests_by_id}
    items = [
        PickerItem(id_, [(each.heading, "bold")], each.requester_names, each.get_summary())
        for id_, each in dialogs.items()
    ]
    selected = await app.show_dialog(Picker("Needs you", items, detail=lambda id_: dialogs[id_].build_content()))
    return pending_requests.open_request(selected) if selected else pending_requests.defer_requests()


COMMANDS = [Command("inbox", "Open what needs you", show_inbox, key="ctrl+y")]
