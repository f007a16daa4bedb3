"""A conversation with the scripted server through the model layer alone."""

from harness_tui.core.models.catalog import ModelCatalog
from harness_tui.core.models.exchange import Prompt, StreamListener, ToolSpec
from harness_tui.core.models.messages import ToolResult, UserMessage

TOOLS = (ToolSpec("look", "Look at something.", {"type": "object", "properties": {}}),)


class RecordingListener(StreamListener):
    def __init__(self):
        self.reply_text, self.thinking_text, self.retries, self.usages = "", "", [], []

    def on_text(self, delta):
        self.reply_text += delta

    def on_thinking(self, delta):
        self.thinking_text += delta

    def on_retry(self, reason, attempt, delay_seconds):
        self.reply_text = self.thinking_text = ""
        self.retries.append((reason, delay_seconds))

    def on_usage(self, usage):
        self.usages.append(usage)


class ConversationFixture:
    def __init__(self, project):
        self.project, self.listener, self._models = project, RecordingListener(), None
        self.prompt = Prompt("Be brief.", TOOLS, [], "key-1")

    def select_api(self, api, model=""):
        self.project.api = api
        if model:
            self.project.extra_env["MODEL"] = model
        return self

    @property
    def models(self):
        self._models = self._models or ModelCatalog(self.project.load_config())
        return self._models

    @property
    def model(self):
        return self.models.resolve("")

    @property
    def last_request_body(self):
        return self.project.server.requests[-1].body

    async def request_reply(self, *script, purpose="turn"):
        """Append results for the last reply's tool calls, or else a user message, then request and store a reply."""
        self.project.set_replies(*script)
        self.project.side_script = self.project.script
        messages = self.prompt.messages
        results = (
            [ToolResult(call.id, call.name, "seen") for call in getattr(messages[-1], "calls", [])] if messages else []
        )
        if not messages or hasattr(messages[-1], "calls"):
            messages += results or [UserMessage("Go")]
        reply = await self.model.complete(self.prompt, "lead", purpose, self.listener)
        messages += [reply.message] if reply.message.parts else []
        return reply

    async def close(self):
        if self._models:
            await self._models.close()
