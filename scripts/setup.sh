# Sourced by the other scripts: installs the project into a virtual environment, and activates it.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
export ONEDNN_MAX_CPU_ISA=AVX2 # keeps oneDNN off its AMX kernels; see docs/guides/train.md
venv="${FEASIBLE_MASS_VENV:-.venv}"
[ -x "$venv/bin/python" ] || python3 -m venv "$venv"
source "$venv/bin/activate"
if ! cmp -s pyproject.toml "$venv/installed.toml"; then
  pip install torch==2.13.0 # first, or the other packages pull in the newest CUDA build
  pip install -e ".[dev]"
  cp pyproject.toml "$venv/installed.toml"
fi
