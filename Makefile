BIN := .venv/bin
UV := .uv/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: install oracles demo test lint bench reproduce pins

install: .venv/installed

# Any python3 can install uv. uv then finds, or downloads, the Python that .python-version names.
$(UV):
	python3 -m venv .uv
	.uv/bin/python -m pip install --quiet uv==0.14.1

.venv/installed: .python-version pyproject.toml requirements.txt | $(UV)
	$(UV) venv --quiet --clear .venv
	$(INSTALL) --requirements requirements.txt --editable .
	touch $@

# What the neural models are tested and timed against: the GPU libraries and three real models.
oracles: install
	$(INSTALL) --constraints requirements-gpu.txt --editable ".[all,gpu]"
	$(BIN)/python -c 'import sys; from featurizers.models.naming import create_named_models; \
		[model.files.pin_model() for model in create_named_models({"transformer": sys.argv[1:]})]' \
		intfloat/e5-small-v2 all-MiniLM-L6-v2 paraphrase-multilingual-MiniLM-L12-v2

demo: install
	$(BIN)/embedpool demo

# Hundreds of processes share the cores, and idle threads that spin would take them from each other.
test: install
	OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# For options: make bench BENCH=--help
bench: oracles
	$(BIN)/python benchmarks/speed.py $(BENCH)

# Downloads IMDB, fastText (7 GB) and ELMo.
reproduce: install
	$(BIN)/python benchmarks/reproduce.py

# The latest versions that fit together, for Linux and macOS alike.
COMPILE := $(UV) pip compile --quiet --universal --upgrade --no-header --no-annotate --python-version $(shell cat .python-version)
pins: $(UV)
	$(COMPILE) --extra all --extra gpu pyproject.toml --output-file requirements-gpu.txt
	$(COMPILE) --extra all --extra demo --extra dev --constraints requirements-gpu.txt pyproject.toml --output-file requirements.txt
