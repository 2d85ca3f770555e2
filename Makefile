# Every target makes the environment first. `make env PYTHON=python3.12` picks another Python.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: env test test-fast lint demo bench check-gpu reproduce

env: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dashboard,serve,vlm,export,dev]"
	touch $@

test: env
	$(BIN)/python -m pytest -n 2

test-fast: env
	HF_HUB_OFFLINE=1 $(BIN)/python -m pytest -n 2 -m "not slow"

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

demo: env
	$(BIN)/python train.py experiment=demo hydra.run.dir=outputs/demo
	$(BIN)/python train.py experiment=demo model=blind hydra.run.dir=outputs/demo-blind
	$(BIN)/python evaluate.py checkpoint=outputs/demo-blind/checkpoints/best.ckpt split=test gallery=0 \
		hydra.run.dir=outputs/demo-blind/test
	$(BIN)/python evaluate.py checkpoint=outputs/demo/checkpoints/best.ckpt split=test \
		hydra.run.dir=outputs/demo/test
	@$(BIN)/python -c "import json, pathlib, sys; \
		scores = [json.loads(pathlib.Path(path).read_bytes())['test']['accuracy'] for path in sys.argv[1:]]; \
		print('\neasy-VQA test accuracy: {:.1f}% with the picture, {:.1f}% from the question alone'.format(*scores))" \
		outputs/demo/test/metrics.json outputs/demo-blind/test/metrics.json
	@echo "Gallery: $(CURDIR)/outputs/demo/test/gallery.html"

bench: env
	$(BIN)/python -m benchmarks.run

check-gpu: env
	$(BIN)/python -m benchmarks.check_gpu

reproduce: env
	$(BIN)/python -m experiments.reproduce
