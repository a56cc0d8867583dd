PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
READY := .venv/.ready
PINS := --constraint constraints.txt
export PATH := $(BIN):$(PATH)

.PHONY: setup demo test lint drill bench upgrade

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x "$(BIN)/python" || $(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --quiet $(PINS) --editable ".[cpu,dev]"
	"$(BIN)/python" -m pip install --quiet --no-deps torchrec==1.8.0
	touch $@

# The main job on a generated log, on a Ray that it starts for itself.
demo: $(READY)
	rm -rf out/demo
	"$(BIN)/python" data_tools/generate.py --out out/demo/log
	scripts/isolated python jobs/train_ours.py out/demo/log/events.parquet --out out/demo/job \
		--users out/demo/log/users.parquet --items out/demo/log/items.parquet \
		--epochs 4 --workers 1:2

test: $(READY)
	scripts/isolated python -m pytest $(ARGS)

lint: $(READY)
	"$(BIN)/ruff" format --check .
	"$(BIN)/ruff" check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# The slow faults: killed drivers, lost nodes, full disks.
drill: $(READY)
	scripts/isolated python -m pytest -m drill -v $(ARGS)

bench: $(READY)
	scripts/isolated python -m benchmarks $(ARGS)

# Take the newest libraries that pyproject.toml allows, and pin them if the checks pass.
upgrade:
	rm -rf .venv
	$(MAKE) PINS= lint test
	echo "# The versions that the checks pass with. Written by 'make upgrade'." > constraints.txt
	"$(BIN)/python" -m pip freeze --exclude-editable | cut -d + -f 1 >> constraints.txt
