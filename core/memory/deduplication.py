"""Merges duplicate memories. The model only identifies the duplicates; their text is merged here, without loss."""

from harness_tui.core.agent.json_replies import parse_json_objects
from harness_tui.core.agent.model_requests import query_small_model
from harness_tui.core.agent.session import Session
from harness_tui.core.memory.store import MAX_BODY_CHARS, Memory, MemoryStore

MIN_CHANGED_MEMORIES = 20
MAX_GROUP_SIZE = 5
_MARKER_FILE_NAME = ".tidied"
_SYSTEM_PROMPT = """\
These are the memories of a coding agent, newest first. Find those that state the same fact, or where a newer one \
replaces an older. Memories that are merely related stay apart.
Reply with only a JSON list, [] if there are none: [{"names": ["one-name", "another-name"]}]"""


def is_deduplication_due(memories: MemoryStore) -> bool:
    marker_path = memories.directory / _MARKER_FILE_NAME
    last_run_time = marker_path.stat().st_mtime if marker_path.exists() else 0
    return sum(memory.file.modified_at > last_run_time for memory in memories.list_memories()) >= MIN_CHANGED_MEMORIES


async def deduplicate_memories(session: Session, memories: MemoryStore) -> int:
    """Merge the duplicates that the small model identifies, and return the number of memories merged into others."""
    lead = session.lead
    memories.reload()
    memories_by_name = {memory.name: memory for memory in memories.list_memories()}
    if len(memories_by_name) < 2:
        return 0
    index = "\n".join(f"- {memory.name}: {memory.description}" for memory in memories_by_name.values())
    reply = await query_small_model(
        lead, "memory", _SYSTEM_PROMPT, index[: session.models.get_small_model(lead.model).window]
    )
    merged_count = 0
    for found in parse_json_objects(reply):
        names = found.get("names")
        if not isinstance(names, list) or not 2 <= len(names) <= MAX_GROUP_SIZE:
            continue
        group = [memory for name, memory in memories_by_name.items() if name in names]
        if (
            len(group) > 1
            and all(memories.find(each.name) == each for each in group)
            and _merge_memories(memories, group)
        ):
            merged_count += len(group) - 1
            lead.add_notice(f"Merged {', '.join(each.name for each in group[1:])} into the memory {group[0].name}.")
    (memories.directory / _MARKER_FILE_NAME).touch()
    return merged_count


def _merge_memories(memories: MemoryStore, group: list[Memory]) -> bool:
    """Merge `group` into its newest memory. Return False if the result would exceed `MAX_BODY_CHARS`.

    The others are archived only after that write, so a crash leaves duplicates at worst.
    """
    newest, *older = group
    body = memories.read_body(newest)
    for memory in older:
        existing_text = " ".join(f"{newest.description} {body}".lower().split())
        texts = dict.fromkeys([memory.description, memories.read_body(memory)])
        if new_texts := [text for text in texts if " ".join(text.lower().split()) not in existing_text]:
            body += f"\n\nEarlier, on {memory.date} (the text above outranks it): " + "\n".join(new_texts)
    if len(body) > MAX_BODY_CHARS:
        return False
    memories.save(newest.name, newest.description, body, newest.kind)
    for memory in older:
        memories.archive_memory(memory)
    return True
