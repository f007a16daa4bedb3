"""Removes old images from a history whose request exceeds a server's size limit or image count limit."""

from collections.abc import Sequence

from msgspec.structs import replace

from harness_tui.core.models.messages import AssistantMessage, Image, Message, UserMessage

REMOVED_NOTE = "[An image was removed here because the request exceeded a limit of the model's server.]"


def list_images(messages: Sequence[Message]) -> list[Image]:
    return [image for message in messages if not isinstance(message, AssistantMessage) for image in message.images]


def remove_oldest_images(messages: Sequence[Message], count: int) -> list[Message]:
    """Return `messages` without `count` images. Those of the user's latest message are the last to be removed."""
    result = list(messages)
    user_indexes = [i for i, each in enumerate(result) if isinstance(each, UserMessage) and each.origin == "user"]
    for index in sorted(range(len(result)), key=lambda index: index in user_indexes[-1:]):
        message = result[index]
        if count > 0 and not isinstance(message, AssistantMessage) and message.images:
            text = message.text if message.text.endswith(REMOVED_NOTE) else f"{message.text}\n{REMOVED_NOTE}"
            result[index] = replace(message, text=text, images=message.images[count:])
            count -= len(message.images)
    return result
