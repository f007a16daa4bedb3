"""Mock package registries: one HTTPS server with its own certificate authority, behind the user's own proxy."""

import base64
import hashlib
import io
import json
import ssl
import subprocess
import tarfile
import zipfile
from contextlib import contextmanager

from tests.network.servers import FileServer, UserProxy, run_server

HOSTS = ("npm.test", "pypi.test", "files.test", "crates.test", "go.test", "git.test")


@contextmanager
def run_registries(directory):
    """Yield the `Registries`, whose certificates are created in `directory`."""
    directory.mkdir()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    names = ",".join(f"DNS:{host}" for host in HOSTS)
    for options in (
        "-subj /CN=test-ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        f"-subj /CN=test-registry -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key "
        f"-addext subjectAltName={names} -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{request} {options}".split(), cwd=directory, check=True, capture_output=True)
    ssl_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ssl_context.load_cert_chain(directory / "server.pem", directory / "server.key")
    with run_server(FileServer(ssl_context)) as server, run_server(UserProxy(server.port)) as user_proxy:
        yield Registries(server, user_proxy, directory / "ca.pem")


class Registries:
    def __init__(self, server, user_proxy, authority_path):
        self.server, self.user_proxy, self.authority_path = server, user_proxy, authority_path

    def configure_project(self, project):
        """Give the user of `project` the environment of a company with its own mirrors, proxy and authority."""
        authority_path = project.home / "ca.crt"
        authority_path.write_bytes(self.authority_path.read_bytes())
        names = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "CARGO_HTTP_CAINFO", "GIT_SSL_CAINFO")
        project.extra_env |= dict.fromkeys((*names, "CURL_CA_BUNDLE", "npm_config_cafile"), str(authority_path)) | {
            "https_proxy": f"http://{self.user_proxy.authority}",
            "npm_config_registry": "https://npm.test/npm/",
            "npm_config_audit": "false",
            "npm_config_update_notifier": "false",
            "PIP_INDEX_URL": "https://pypi.test/simple/",
            "PIP_CONFIG_FILE": "/dev/null",
            "UV_DEFAULT_INDEX": "https://pypi.test/simple/",
            "UV_PYTHON_DOWNLOADS": "never",
            "CARGO_REGISTRIES_MOCK_INDEX": "sparse+https://crates.test/index/",
            "GOPROXY": "https://go.test/go",
            "GONOSUMDB": "example.test",
            "GOTOOLCHAIN": "local",
        }

    def list_downloads(self):
        return [path for path, _ in self.server.requests if path.endswith((".tgz", ".whl", "/download", ".zip"))]

    def add_npm_package(self, name, version="1.0.0", source="", files=(), **fields):
        manifest = {"name": name, "version": version, **fields}
        contents = {"package.json": json.dumps(manifest), "index.js": source or f"module.exports = '{name}@{version}';"}
        archive = _build_tarball("package", contents | dict(files))
        path = f"/npm/{name}/-/{name}-{version}.tgz"
        integrity = f"sha512-{base64.b64encode(hashlib.sha512(archive).digest()).decode()}"
        manifest["dist"] = {"tarball": f"https://npm.test{path}", "integrity": integrity}
        versions = json.loads(self.server.files.get(f"/npm/{name}", '{"versions": {}}'))["versions"]
        document = {"name": name, "dist-tags": {"latest": version}, "versions": versions | {version: manifest}}
        self.server.files |= {path: archive, f"/npm/{name}": json.dumps(document).encode()}

    def add_python_package(self, name):
        info = f"{name}-1.0.dist-info"
        files = {
            f"{name}.py": f"NAME = '{name}'\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
        wheel = f"{name}-1.0-py3-none-any.whl"
        page = f'<!DOCTYPE html><a href="https://files.test/{wheel}" data-core-metadata="true">{wheel}</a>'
        self.server.files |= {f"/simple/{name}/": page.encode(), f"/{wheel}": _build_zip(files)}
        self.server.files[f"/{wheel}.metadata"] = files[f"{info}/METADATA"].encode()

    def add_crate(self, name):
        manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n'
        archive = _build_tarball(f"{name}-1.0.0", {"Cargo.toml": manifest, "src/lib.rs": "pub const N: u8 = 7;\n"})
        entry = {
            "name": name,
            "vers": "1.0.0",
            "deps": [],
            "features": {},
            "cksum": hashlib.sha256(archive).hexdigest(),
        }
        self.server.files |= {
            "/index/config.json": b'{"dl": "https://crates.test/crates"}',
            f"/index/{name[:2]}/{name[2:4]}/{name}": json.dumps(entry).encode(),
            f"/crates/{name}/1.0.0/download": archive,
        }

    def add_go_module(self, name):
        module = f"example.test/{name}"
        files = {"go.mod": f"module {module}\n", "a.go": f"package {name}\n\nconst N = 7\n"}
        self.server.files |= {
            f"/go/{module}/@v/list": b"v1.0.0\n",
            f"/go/{module}/@v/v1.0.0.info": b'{"Version": "v1.0.0"}',
            f"/go/{module}/@v/v1.0.0.mod": files["go.mod"].encode(),
            f"/go/{module}/@v/v1.0.0.zip": _build_zip(
                {f"{module}@v1.0.0/{path}": text for path, text in files.items()}
            ),
        }

    def add_git_repository(self, name, git_directory):
        """Serve `git_directory`, which has had `git update-server-info`, over git's dumb protocol."""
        paths = (path for path in git_directory.rglob("*") if path.is_file())
        self.server.files |= {f"/{name}/{path.relative_to(git_directory)}": path.read_bytes() for path in paths}


def _build_tarball(directory, files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            info = tarfile.TarInfo(f"{directory}/{name}")
            info.size = len(text.encode())
            archive.addfile(info, io.BytesIO(text.encode()))
    return buffer.getvalue()


def _build_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()
