"""A request that exceeds a limit other than the context window is made smaller, and the window stays."""

import pytest

from harness_tui.core.events import Notice
from harness_tui.core.models.messages import AssistantMessage, Image, ToolCall, ToolResult, UserMessage
from tests.support.model_server import Failure, Reply


async def open_with_history(project, results):
    """Open a stored conversation with one tool round for each dict of `ToolResult` fields in `results`."""
    driver = await project.open_engine()
    await driver.run_turn()
    conversation = driver.session.lead.conversation
    conversation.append(UserMessage("Test the page"))
    for index, fields in enumerate(results):
        conversation.append(AssistantMessage((ToolCall(f"call_{index}", "bash", {"command": f"step {index}"}),)))
        conversation.append(ToolResult(f"call_{index}", "bash", **fields))
    await driver.close()
    project.side_script = lambda request: Reply("Summary of the work.")
    return await project.open_engine("latest")


def build_screenshots(count, **fields):
    return [{"text": "Shot", "images": (Image("image/png", f"shot{n:04}" * 500),), **fields} for n in range(count)]


def get_notices(driver):
    return "\n".join(entry.text for _, entry in driver.engine.read_history() if isinstance(entry, Notice))


async def test_stored_error_result_with_an_image_does_not_block_the_conversation(project):
    driver = await open_with_history(project, build_screenshots(1, is_error=True))
    assert (await driver.run_turn()).outcome == "done"
    assert project.requests[-1].image_count == 1


@pytest.mark.parametrize(
    ("limit_name", "value", "message"),
    [("request_bytes", 45_000, "Request exceeds the maximum size"), ("image_count", 8, "36 images > 8")],
)
async def test_oldest_images_are_removed_until_the_request_fits(project, api, limit_name, value, message):
    driver = await open_with_history(project, build_screenshots(36))
    await driver.session.lead.model.ensure_ready()
    window = driver.session.lead.model.window
    setattr(project.server.limits, limit_name, value)
    assert (await driver.run_turn()).outcome == "done"
    body = str(project.requests[-1].body)
    assert "shot0035" in body and "shot0000" not in body and "step 0" in body
    assert driver.session.lead.model.window == window and message in get_notices(driver)
    request_count = len(project.requests)
    await driver.run_turn()
    assert len(project.requests) == request_count + 1


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"tokens_per_minute": 30000}, "Limit 30000"),
        ({"tokens_per_minute": 30000, "rate_counts_output": False}, "Limit 30000"),
        ({"request_bytes": 100_000}, "Request exceeds the maximum size"),
    ],
)
@pytest.mark.parametrize("result_count", [8, 40])
async def test_text_is_compacted_until_the_request_fits(project, limits, message, result_count):
    project.write_settings(context={"clear_old_results": result_count > 8})
    driver = await open_with_history(project, [{"text": "word " * (40_000 // result_count)}] * result_count)
    vars(project.server.limits).update(limits)
    assert (await driver.run_turn()).outcome == "done"
    assert "Test the page" in project.requests[-1].user_text and message in get_notices(driver)
    assert driver.session.lead.model.window == 1_000_000


def test_limit_that_cannot_be_met_is_named_and_the_next_prompt_recovers(project):
    project.server.limits.tokens_per_minute = 30000
    project.side_script = lambda request: Reply("Summary of the work.")
    result = project.run_cli("-p", stdin="word " * 40_000)
    assert result.returncode == 1 and "(TPM): Limit 30000" in result.stderr and "window" not in result.stderr
    assert project.run_cli("-c", "-p", "Only say hello").stdout == "Done.\n"


async def test_overflow_in_the_wording_of_together_is_summarised(project):
    driver = await open_with_history(project, [{"text": "word " * 4000}] * 8)
    project.set_replies(
        Failure(400, "The input (44000 tokens) is longer than the model's context length (32768 tokens).")
    )
    assert (await driver.run_turn()).outcome == "done"
    assert driver.session.lead.model.window == 32768
