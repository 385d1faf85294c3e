"""Writing small PNNX and ncnn param files, and reading them back."""

from opparity.harness.readers.derive import derive


def param_text(*layers):
    return "\n".join(["7767517", f"{len(layers)} {len(layers)}", *layers]) + "\n"


def read_text(tmp_path, text, **options):
    path = tmp_path / "net.param"
    path.write_bytes(text.encode())
    return derive([path], **options)


def by_name(derived):
    return {origin.name: case for case in derived.cases for origin in case.origins}


def reasons(derived):
    return {node.name: node.reason for node in derived.skipped if node.computes}
