"""Sets up and inspects a host's files through the host itself."""

import io
import tarfile

from harness_tui.core.host.files import FileTarget


async def run_script(host, directory, script, stdin=b""):
    """Run `script` in bash, and return its standard output. It must succeed."""
    result = await host.commands.run_program(["bash", "-ec", script], directory, stdin=stdin)
    assert result.exit_code == 0, result
    return result.stdout.decode()


async def write_files(host, directory, contents_by_name):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in contents_by_name.items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    await run_script(host, directory, "tar -xmf -", buffer.getvalue())


async def resolve_target(host, directory, name):
    return FileTarget(name, directory / name, await host.files.resolve_symlinks(directory / name))
