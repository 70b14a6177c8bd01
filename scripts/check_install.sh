#!/usr/bin/env bash
# Installs Torsor into a clean environment outside the checkout. Then it trains a model with a reranker, predicts,
# writes a report, and queries the server on loopback. Needs uv.
#   scripts/check_install.sh dist/torsor.whl [PYTHON]
#   scripts/check_install.sh "git+file://$PWD" python3.15
set -euo pipefail
unset PYTHONPATH TORSOR_TOKEN
scripts_directory=$(cd "$(dirname "$0")" && pwd)
source=${1:?Give a wheel or a git URL.}
[[ -f $source ]] && source=$(realpath "$source")
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
cd "$temporary_directory"

expect_missing_extra() {
  local extra=$1
  shift
  if venv/bin/torsor "$@" 2>stderr.txt; then
    echo "Expected torsor $1 to fail without the $extra extra." >&2
    exit 1
  fi
  grep -F "pip install \".[$extra]\"" stderr.txt
}

uv venv --quiet --python "${2:-python3}" venv
uv pip install --quiet --python venv/bin/python "$source"
venv/bin/torsor train animals --dim 32 --epochs 2 --out run
venv/bin/torsor predict run --head dog --relation kind_of --top 3 --json >predictions.json
expect_missing_extra report report run --out report.html
expect_missing_extra serve serve run --port 0

uv pip install --quiet --python venv/bin/python "torsor[report,serve] @ $source"
venv/bin/torsor report run --out report.html
grep -q "<html" report.html
venv/bin/python "$scripts_directory/check_server.py" run predictions.json
