"""Evaluates a Seatbelt profile, with the precedence that public bug reports have measured on macOS.

The rules for the most specific operation name are tried first, and among them the last that matches decides. Only if
none matches are the rules for a wildcard such as `file-read*` tried. `(deny default)` does not cover `process-info*`.
"""

import re

_TOKEN_PATTERN = re.compile(r'[()]|#?"[^"]*"|[^\s()]+')
_LOCALHOST = ("127.0.0.1", "::1")  # but not the IPv4-mapped ::ffff:127.0.0.1


class SeatbeltProfile:
    def __init__(self, arguments):
        """`arguments` are the options of sandbox-exec: `-p PROFILE`, then each `-D NAME=VALUE`."""
        assert arguments[0] == "-p" and set(arguments[2::2]) <= {"-D"}
        self.parameters = dict(each.split("=", 1) for each in arguments[3::2])
        stack = [[]]
        for token in _TOKEN_PATTERN.findall(arguments[1]):
            if token == "(":
                stack.append([])
            elif token == ")":
                stack[-2].append(stack.pop())
            else:
                stack[-1].append(token.removeprefix("#").strip('"'))
        [[version, *self.rules]] = stack
        assert version == ["version", "1"]

    def allows_operation(self, operation, **request):
        """`request` holds the `path`, `name`, `target`, or `local` or `remote` address that the operation is for."""
        wildcards = [f"{operation.rsplit('-', count)[0]}*" for count in range(operation.count("-") + 1)]
        for name in (operation, *wildcards):
            if (verdict := self._get_verdict(name, request)) is not None:
                return verdict
        return operation.startswith("process-info") or self._get_verdict("default", request)

    def allows_reading_arguments(self, target):
        """KERN_PROCARGS2 succeeds if either operation is allowed."""
        by_sysctl = self.allows_operation("sysctl-read", name="kern.procargs2.1")
        return by_sysctl or self.allows_operation("process-info-pidinfo", target=target)

    def _get_verdict(self, operation, request):
        for action, *items in reversed(self.rules):
            filters = [item for item in items if isinstance(item, list)]
            if operation in items and (not filters or any(self._matches_filter(each, request) for each in filters)):
                return {"allow": True, "deny": False}[action]
        return None

    def _matches_filter(self, expression, request):
        path, name = request.get("path", ""), request.get("name", "")
        match expression:
            case [kind, ["param", parameter]]:
                return self._matches_filter([kind, self.parameters[parameter]], request)
            case ["require-all", *filters]:
                return all(self._matches_filter(each, request) for each in filters)
            case ["literal", value]:
                return path == value
            case ["subpath", value]:
                return bool(path) and f"{path}/".startswith(f"{value.rstrip('/')}/")
            case ["regex", pattern]:
                return bool(re.search(pattern, path))
            case ["sysctl-name-regex", pattern]:
                return bool(re.search(pattern, name))
            case ["global-name" | "extension" | "socket-domain" | "iokit-registry-entry-class", value]:
                return name == value
            case ["target", value]:
                return request.get("target") == value
            case ["local" | "remote", "unix-socket"]:
                return bool(path)
            case [side, "ip"] | [side, "ip", "*:*"]:
                return side in request
            case [side, "ip", address] if address.startswith("localhost:"):
                return request.get(side) in _LOCALHOST and address.partition(":")[2] in ("*", str(request.get("port")))
        raise ValueError(f"Unknown Seatbelt filter {expression}")
