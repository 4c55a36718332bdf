import subprocess
import sys

import clinpred as cp
from clinpred import example


def test_example_runs_the_main_workflow(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    example.main()
    printed = capsys.readouterr().out
    assert all(
        text in printed for text in ("calibration_slope", "Recalibrated", "effective_n", "0.886")
    )
    assert (tmp_path / "calibration.png").read_bytes().startswith(b"\x89PNG")


def test_public_names_load_no_slow_library():
    code = "import sys; from clinpred import *; print(*sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    slow_libraries = {"statsmodels", "matplotlib", "sklearn", "scipy.stats", "jinja2", "joblib"}
    assert "clinpred.model" in process.stdout.split()
    assert not slow_libraries & set(process.stdout.split())


def test_every_public_name_exists():
    assert {"ClinicalModel", "ClinpredError", "datasets", "sample_size"} <= set(dir(cp))
    assert all(getattr(cp, name) for name in cp.__all__)


def test_importing_the_package_loads_no_dependency():
    code = "import sys, clinpred; assert not {'numpy', 'pandas'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
