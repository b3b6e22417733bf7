"""Inputs for real applications from Debian's packages, each with an even or an uneven split over two ranks."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path

from harness import SCRATCH, output_of

CAVITY = Path("/usr/share/doc/openfoam-examples/examples/incompressible/icoFoam/cavity/cavity")
os.environ.setdefault("WM_PROJECT_DIR", "/usr/share/openfoam")


def lammps(steps: int, share: float = 0.5) -> list[str]:
    """A melt of 10,976 atoms, of which rank 0 has this share."""
    script = SCRATCH / f"in.melt-{steps}-{share}"
    script.write_text(
        "units lj\nprocessors 2 1 1\nlattice fcc 0.8442\nregion box block 0 14 0 14 0 14\ncreate_box 1 box\ncreate_atoms 1 box\n"
        "mass 1 1.0\nvelocity all create 1.44 87287\npair_style lj/cut 2.5\npair_coeff 1 1 1.0 1.0\nfix 1 all nve\nthermo 50\n"
        f"balance 1.0 x {share}\nrun {steps}\n"
    )
    return ["lmp", "-log", "none", "-in", str(script)]


def openfoam(steps: int, share: float = 0.5) -> list[str]:
    """The lid-driven cavity with 200 by 200 cells, of which rank 0 has this share."""
    case, side = SCRATCH / f"cavity-{steps}-{share}", 200
    shutil.copytree(CAVITY, case)

    def edit(name: str, pattern: str, replacement: str) -> None:
        (case / name).write_text(re.sub(pattern, replacement, (case / name).read_text()))

    def write(name: str, kind: str, body: str) -> None:
        (case / name).write_text(f"FoamFile {{ version 2.0; format ascii; class {kind}; object {Path(name).name}; }}\n{body}\n")

    edit("system/blockMeshDict", r"\(20 20 1\)", f"({side} {side} 1)")
    edit("system/controlDict", r"\ndeltaT .*;", "\ndeltaT 0.0002;")
    edit("system/controlDict", r"\nendTime .*;", f"\nendTime {steps * 0.0002:g};")
    edit("system/controlDict", r"\nwriteInterval .*;", "\nwriteInterval 100000;")
    write("system/decomposeParDict", "dictionary", 'numberOfSubdomains 2; method manual; manualCoeffs { dataFile "ranks"; }')
    ranks = " ".join("0" if cell < share * side * side else "1" for cell in range(side * side))
    write("constant/ranks", "labelList", f"{side * side} ({ranks})")
    for tool in ("blockMesh", "decomposePar"):
        output_of([tool, "-case", str(case)])
    return ["icoFoam", "-parallel", "-case", str(case)]


def gromacs(steps: int) -> list[str]:
    """A box of water, 4 nm a side."""
    folder = SCRATCH / "water"
    folder.mkdir()
    (folder / "topol.top").write_text('#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spce.itp"\n[ system ]\nwater\n[ molecules ]\n')
    (folder / "md.mdp").write_text(f"nsteps = {steps}\ndt = 0.001\ncoulombtype = PME\ngen-vel = yes\ngen-seed = 1\n")
    for words in ("solvate -cs -box 4 4 4 -o conf.gro -p topol.top", "grompp -f md.mdp -maxwarn 2"):
        subprocess.run(["gmx", *words.split()], cwd=folder, check=True, capture_output=True)
    return ["gmx_mpi", "-nobackup", "mdrun", "-s", str(folder / "topol.tpr"), "-deffnm", str(folder / "out"), "-ntomp", "1", "-notunepme", "-dlb", "no"]


def hpcc() -> list[str]:
    """It writes its results to hpccoutf.txt in the scratch folder."""
    example = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text()
    (SCRATCH / "hpccinf.txt").write_text(re.sub(r"\n2( +Ps)", r"\n1\1", example))
    return ["sh", "-c", f"cd {SCRATCH} && rm -f hpccoutf.txt && exec hpcc"]
