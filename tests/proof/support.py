from pathlib import Path

FIXTURES = Path(__file__).parent / "fixtures"


def gates_with(status, result):
    return [gate.id for gate in result.gates if gate.status == status]


def finding_ids(result):
    return [finding.id for finding in result.findings]


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder
