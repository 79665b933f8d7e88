"""What all `nqs` commands promise about their files."""

import shutil
from pathlib import Path

import pytest

DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize(
    "command",
    [
        "train --lattice chain:6 --out run.npz --checkpoint ./run.npz",
        "train --lattice chain:6 --checkpoint state.nc --out state.nc",
        "train --lattice chain:6 --start state.nc --out state.nc",
        "train --lattice chain:6 --start state.nc --out new.nc --checkpoint link.npz",
        "train --lattice edges.csv --out edges.csv",
        "train --lattice edges.csv --out new.nc --checkpoint edges.csv",
        "import rbm.npz --lattice chain:6 --out rbm.npz",
        "import rbm.npz --lattice edges.csv --out edges.csv",
        "import rbm.mpack --lattice chain:6 --group edges.csv --out edges.csv",
        "export state.nc --out link.npz",
        "sample state.nc --out link.npz",
        "measure link.npz --out state.nc",
        "measure state.nc --out both.png --figure both.png",
        "weights state.nc --figure link.png",
        "thermal link.npz --out state.nc",
        "scan --lattice chain:6 --out both.png --figure both.png",
    ],
)
def test_no_output_replaces_another_file_of_its_command(cli, command):
    shutil.copy(DATA / "state-v1.nc", "state.nc")
    shutil.copy(DATA / "rbm-v1.npz", "rbm.npz")
    Path("edges.csv").write_text("0,1\n1,2\n2,3\n3,4\n4,5\n")
    for link in ("link.npz", "link.png"):
        Path(link).symlink_to("state.nc")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    run = cli(f"nqs {command}")
    assert run.status == 2
    assert "name for" in run.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_netcdf_is_not_written_under_the_name_of_a_table(cli):
    run = cli("nqs thermal --out heat.csv", DATA / "state-v1.nc")
    assert run.status == 2
    assert "netCDF" in run.err
