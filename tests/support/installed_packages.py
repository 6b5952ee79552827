"""Writes a package into a site folder as an installer does, with its RECORD last."""

import base64
import hashlib
import json


def install(site, name, files, *, version="1.0", origin=None, tag="manylinux_2_28_x86_64", installer="pip"):
    info = f"{name}-{version}.dist-info"
    everything = {f"{info}/WHEEL": f"Tag: cp311-cp311-{tag}\n".encode(), f"{info}/INSTALLER": installer.encode()}
    if origin:
        everything[f"{info}/direct_url.json"] = json.dumps(origin).encode()
    lines = []
    for path, content in (files | everything).items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_bytes(content)
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        lines.append(f"{path},sha256={digest},{len(content)}\n")
    (site / info / "RECORD").write_text("".join(lines) + f"{info}/RECORD,,\n")
