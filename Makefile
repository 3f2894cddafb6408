PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TYPESCRIPT := sdks/typescript
# The newest Pythons on which each installs with no compiler. onnxruntime and aiokafka hold the server back.
NEWEST_FOR_SDK := 3.15
NEWEST_FOR_SERVER := 3.14
# Where `infra/fetch-services.sh node` puts Node on a machine that lacks it.
export PATH := $(CURDIR)/.services/node/bin:$(PATH)
# Many images set it, and then each process compiles the tests, the last release and fresh installs again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test bench lint lint-python lint-typescript typescript test-quick test-transformers test-litellm test-oldest-clickhouse test-newest-python services

demo: $(VENV)/.server
	$(BIN)/keelwatch demo

quick: $(VENV)/.dev
	$(MAKE) --no-print-directory --jobs 2 lint-python test-quick

# Three workers fill two cores, since many of these tests wait for a thread.
test-quick: $(VENV)/.dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -p tests.support.quick -r fE --numprocesses 3 --dist loadfile $(ARGS)

# Three workers again: these tests wait for a fifth of their time.
test: $(VENV)/.dev services typescript
	$(BIN)/python -m compileall -q keelwatch
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder -m "not litellm and not transformers and not newest_python" $(ARGS)

# About 50 minutes, on a machine that does nothing else. ARGS may name figures.
bench: $(VENV)/.dev services .venv-transformers/.ready .venv-ct-toolkit/.ready
	$(BIN)/python -m compileall -q keelwatch
	$(BIN)/python -m benchmarks.speed $(ARGS)

lint: lint-python lint-typescript

lint-python: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

ifneq ($(shell PATH="$(PATH)" command -v npm),)
lint-typescript: typescript
	cd $(TYPESCRIPT) && npm run --silent lint

# The SDK in dist/, and its tests and examples in build/, where pytest runs them.
typescript: $(TYPESCRIPT)/node_modules/.package-lock.json examples/otlp_vercel/node_modules/.package-lock.json \
		tests/support/oidc_provider/node_modules/.package-lock.json
	cd $(TYPESCRIPT) && node build.js && node_modules/.bin/tsc --noCheck
else
lint-typescript typescript:
	@echo "The TypeScript SDK is left out: it needs Node 20 or later, with npm: bash infra/fetch-services.sh node" >&2; test -z "$$CI"
endif

%/node_modules/.package-lock.json: %/package-lock.json
	cd $* && npm ci --ignore-scripts --loglevel=error

# In an environment of its own, which keeps torch out of the other targets.
test-transformers: .venv-transformers/.ready
	.venv-transformers/bin/python -m pytest -m transformers tests/divergence/test_encoders.py

# In an environment of its own, because LiteLLM pins an older tokenizers than the server is tested with.
test-litellm: .venv-litellm/.ready
	.venv-litellm/bin/python -m pytest -m litellm tests/producers/integrations/test_litellm.py tests/test_examples_sdk.py

# The engine of the ClickHouse that docker-compose.yml pins, put in front of the newer one.
test-oldest-clickhouse: $(VENV)/.dev .venv-chdb-26.3.0/.ready
	PYTHONPATH="$(CURDIR)/.venv-chdb-26.3.0" KEELWATCH_TEST_OLDEST=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m "not cluster" \
		tests/sinks/test_versions.py tests/sinks/test_write_path.py tests/queries tests/operations/test_verify_chain.py tests/operations/test_erasure.py

# The SDK with no extra, and the demo from a git URL. Every dependency must come as a wheel.
test-newest-python: $(VENV)/.dev .venv-newest-sdk/.ready .venv-python-$(NEWEST_FOR_SERVER)/bin/python
	.venv-newest-sdk/bin/python -m pytest -k "not kafka" tests/producers/integrations/test_wrappers.py \
		$(patsubst %,tests/producers/sdk/test_%.py,context emit labels probe_handler processes snapshot spool status)
	KEELWATCH_TEST_NEWEST_PYTHON="$(CURDIR)/.venv-python-$(NEWEST_FOR_SERVER)/bin/python" \
		$(BIN)/pytest -m newest_python tests/acceptance/test_install.py

.venv-newest-sdk/.ready: pyproject.toml .venv-python-$(NEWEST_FOR_SDK)/bin/python | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python .venv-python-$(NEWEST_FOR_SDK)/bin/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --only-binary :all: --editable . \
		pytest pytest-timeout anthropic langchain-core ollama openai
	touch $@

.venv-python-%/bin/python: | $(BIN)/uv
	if command -v micromamba >/dev/null; \
	then micromamba create --quiet --yes --prefix "$(CURDIR)/.venv-python-$*" --channel conda-forge python=$*; \
	else $(BIN)/uv venv --quiet --python $* .venv-python-$*; fi

.venv-chdb-%/.ready: | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target $(@D) --no-deps chdb-core==$*
	touch $@

.venv-litellm/.ready: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-litellm
	$(BIN)/uv pip install --quiet --python .venv-litellm/bin/python --editable . litellm pytest pytest-timeout
	touch $@

services:
	bash infra/fetch-services.sh

$(BIN)/uv:
	$(PYTHON) -c 'import sys; sys.exit(0 if 11 <= sys.version_info[1] <= $(subst 3.,,$(NEWEST_FOR_SERVER)) else "The server needs Python 3.11 to $(NEWEST_FOR_SERVER): make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.server $(VENV)/.dev: $(VENV)/.%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[$*]"
	touch $@

# PyPI's torch is a CUDA build of several GB, so conda-forge's CPU build is used where micromamba is at hand.
.venv-transformers/.ready: pyproject.toml | $(BIN)/uv
	test -d .venv-transformers || if command -v micromamba >/dev/null; \
	then micromamba create --quiet --yes --prefix "$(CURDIR)/.venv-transformers" --channel conda-forge python=3.11 pytorch-cpu; \
	else $(PYTHON) -m venv .venv-transformers; fi
	$(BIN)/uv pip install --quiet --python .venv-transformers/bin/python --editable ".[transformers]" pytest pytest-timeout
	touch $@

# A baseline of the benchmarks. It imports torch without requiring it, so it borrows the one above.
.venv-ct-toolkit/.ready: | .venv-transformers/.ready
	.venv-transformers/bin/python -m venv --system-site-packages .venv-ct-toolkit
	$(BIN)/uv pip install --quiet --python .venv-ct-toolkit/bin/python ct-toolkit==0.4.2
	touch $@
