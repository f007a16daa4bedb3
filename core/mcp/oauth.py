"""OAuth for MCP servers. The SDK implements the protocol; this module supplies token storage and the user prompt."""

from dataclasses import replace

from mcp.client.oauth import (
    AuthorizationFailedError,
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
    client_credentials,
)

from harness_tui.core.errors import HarnessError
from harness_tui.core.mcp.connection_context import McpConnectionContext
from harness_tui.core.mcp.elicitation import UrlElicitation
from harness_tui.core.mcp.server_config import McpServerConfig


async def create_user_auth(name: str, server_config: McpServerConfig, context: McpConnectionContext) -> UserAuth:
    """Create the auth handler for a server. The sign-in flow starts only when the server responds with 401."""
    oauth = server_config.oauth

    async def sign_in(auth: UserAuth, challenge: Challenge | None) -> None:
        if (ask_user := context.ask_user) is None:
            raise AuthorizationRequiredError()

        async def open_url(url: str) -> None:
            if await ask_user(UrlElicitation(name, "This server wants you to sign in.", url)) is not True:
                raise AuthorizationFailedError("The user did not sign in", reason="access_denied")

        with context.timeouts.pause():
            await authorize_in_browser(auth, challenge, open_url=open_url)

    def build_auth(settings: ServerSettings) -> UserAuth:
        app = OAuthApp(
            "harness-tui",
            store=_create_token_store(context),
            authorization_handler=sign_in,
            client_metadata_url=oauth.client_metadata_url or None,
            server_settings={server_config.url: settings},
        )
        return app.auth(server_config.url, user_id="local")

    try:
        settings = ServerSettings(
            issuer=oauth.issuer or None,
            scopes=None if oauth.scopes is None else " ".join(oauth.scopes).split(),
            redirect_uri=f"http://localhost:{oauth.callback_port}/callback" if oauth.callback_port else None,
            allow_fixed_redirect_uri=bool(oauth.callback_port or oauth.client_metadata_url),
        )
        if oauth.client_id:
            issuer = oauth.issuer or (await build_auth(settings).discover()).authorization_server.issuer
            secret = oauth.client_secret or None
            client = RegisteredClient(issuer=issuer, client_id=oauth.client_id, client_secret=secret)
            settings = replace(settings, client=client)
        if oauth.grant == "client_credentials":
            settings = replace(settings, grant=client_credentials, scopes=settings.scopes or ())
        return build_auth(settings)
    except ValueError as error:
        raise HarnessError(f"Its `oauth` settings are wrong: {error}.", "invalid_settings") from None


async def sign_out(server_config: McpServerConfig, context: McpConnectionContext) -> bool:
    """Delete the server's stored tokens. Return False if there were none."""
    auth = OAuthApp("harness-tui", store=_create_token_store(context)).auth(server_config.url, user_id="local")
    had_tokens = await auth.get_tokens() is not None
    await auth.delete_tokens()
    return had_tokens


def _create_token_store(context: McpConnectionContext) -> FileOAuthStore:
    """Tokens are protected by file mode, like provider keys. An encryption key stored beside them would add nothing."""
    return FileOAuthStore(context.config.paths.state / "mcp", encryption_key=None)
