from harness_tui.core.agent import session_store
from harness_tui.core.agent.export import export_markdown
from harness_tui.core.models.messages import (
    AssistantMessage,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    UserMessage,
    create_note,
)


async def create_session_with_entries(project, *entries):
    session = (await project.open_engine()).session
    session.mark_updated("Title")
    for entry in entries:
        session.lead.conversation.append(entry)
    return session


async def test_search_matches_message_text_and_not_encoding(project):
    reply = AssistantMessage((Thinking("pondered"), Text('Привет "x"'), ToolCall("1", "read_file", {"path": "a.py"})))
    session = await create_session_with_entries(
        project, create_note("aside"), UserMessage("École"), reply, ToolResult("1", "read_file", "inside")
    )
    for query in ("title éCOLE", "привет", '"x"', "a.py"):
        assert session_store.search_sessions(session.store, query), query
    for query in ("text", "assistant", "pondered", "aside", "inside", "_", "%", "école missing"):
        assert not session_store.search_sessions(session.store, query), query


async def test_export_expands_pastes_and_closes_truncated_code_block(project):
    paste = UserMessage("see # all of it", display_text="see [pasted #1, 30 lines]")
    truncated_reply = AssistantMessage((Text("````md\n```\nhalf"),))
    session = await create_session_with_entries(
        project, paste, truncated_reply, UserMessage("$ ls\n__pycache__", "shell", "user")
    )
    exported = export_markdown(session.store, session.id)
    for part in ("```text\nsee # all of it\n```", "half\n````\n", "```text\n$ ls\n__pycache__\n```"):
        assert part in exported
