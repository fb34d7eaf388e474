import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "src"


def test_generated_code_matches_the_proto_files(tmp_path):
    protos = sorted(SOURCE.glob("pinfold/*/*.proto"))
    outputs = [f"--python_out={tmp_path}", f"--pyi_out={tmp_path}"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", f"-I{SOURCE}", *outputs, *protos], check=True)

    def generated(root):
        return {path.relative_to(root): path.read_text() for path in root.glob("pinfold/*/*_pb2.py*")}

    assert len(generated(tmp_path)) == 2 * len(protos) > 0
    assert generated(SOURCE) == generated(tmp_path), "run `make protos`"


def test_protobuf_floor_is_what_the_generated_code_demands():
    header = "# Protobuf Python Version: "
    (version,) = {
        line.removeprefix(header)
        for path in SOURCE.glob("pinfold/*/*_pb2.py")
        for line in path.read_text().splitlines()
        if line.startswith(header)
    }
    assert f'"protobuf>={version}"' in (SOURCE.parent / "pyproject.toml").read_text()
