PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# The tests start Python hundreds of times, and each start would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint unit e2e e2e-kubelet e2e-kind guards differential bench soak generate pins

demo: $(READY) ## Start a sandbox and run the acceptance drill on it
	$(BIN)/bulkhead demo

# The e2e tests spend much of their time waiting, so lint and the unit tests run beside them.
test: $(READY) ## What to run before each commit
	$(MAKE) --no-print-directory --jobs 2 --output-sync e2e lint unit

test-slow: $(READY) ## The tests marked slow, then the real kubelets. CI runs this and `test`
	$(BIN)/pytest -q tests e2e -m slow --numprocesses 4 --maxschedchunk 1
	$(MAKE) e2e-kubelet

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: $(READY)
	$(BIN)/pytest -q tests -m "not slow" --numprocesses 2

# Each worker has a control plane, whose programs use less processor time on one thread. The slow tier leaves them free.
e2e: $(READY)
	GOMAXPROCS=1 $(BIN)/pytest -q e2e -m "not slow" --numprocesses 5 --maxschedchunk 1

e2e-kubelet: $(READY) ## The image and the chart on real kubelets. Skipped without root
	$(BIN)/python -m e2e.kubelet -q

e2e-kind: $(READY) ## The acceptance tests on kind. Needs docker, kind, helm and kubectl
	$(BIN)/python -m hack.kind

guards: $(READY) ## Take each guarantee's guard out, and see that a test fails. SAMPLE=4 tries four
	$(BIN)/python -m hack.guards $(if $(SAMPLE),--sample $(SAMPLE))

differential: $(READY) ## Hold FailoverReady against kube-scheduler on 500 random clusters
	$(BIN)/python -m e2e.differential

bench: $(READY) ## Each figure beside its floor. Needs a quiet machine with 16 GiB
	$(BIN)/python -m e2e.bench

soak: $(READY) ## 1,000 faults, with a checker that watches every placement and eviction
	$(BIN)/python -m e2e.soak

generate: $(READY) ## Rewrite the files that are generated from the code
	$(BIN)/python -m hack.generate
	$(BIN)/python -m hack.manifest

pins: ## Pin the newest versions that pyproject.toml allows
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	{ head -n 1 constraints.txt; $(BIN)/pip freeze --exclude-editable; } > .venv/pins
	mv .venv/pins constraints.txt

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
