# Sourced by the other scripts: installs the project into a virtual environment, and activates it.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
venv="${FEASIBLE_MASS_VENV:-.venv}"
python="${PYTHON:-python3}"
[ -x "$venv/bin/python" ] && python="$venv/bin/python"
if ! "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null; then
  echo "error: $python is $("$python" --version 2>/dev/null || echo absent), and Python 3.11 to 3.14 is needed." \
    "Name another, as in PYTHON=python3.11, and remove $venv if it exists." >&2
  [[ $- == *i* ]] && return 2 || exit 2
fi
[ -x "$venv/bin/python" ] || "$python" -m venv "$venv"
source "$venv/bin/activate"
if ! cmp -s pyproject.toml "$venv/installed.toml"; then
  # torch comes first, or the other packages would pull in its newest CUDA build.
  if [ "$(uname -s)" != Linux ] || nvidia-smi -L >/dev/null 2>&1; then
    pip install torch==2.13.0
  else # PyPI's build for Linux brings gigabytes of CUDA. Try a local wheel, then the CPU build.
    pip install --quiet --no-deps --no-index torch==2.13.0 2>/dev/null ||
      pip install --no-deps --index-url "${TORCH_INDEX_URL:-https://download.pytorch.org/whl/cpu}" torch==2.13.0
  fi
  pip install -e ".[dev]"
  cp pyproject.toml "$venv/installed.toml"
fi
