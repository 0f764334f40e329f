# Each target does all its own set-up. The work itself is CMake's: see CMakePresets.json.

ENVIRONMENT := $(CURDIR)/.conda
export PATH := $(ENVIRONMENT)/bin:$(PATH)
# Packages in the user's home must not shadow the environment's.
export PYTHONNOUSERSITE := 1
# By its path, since older versions of make look a command up in the PATH that they started with.
CMAKE := $(ENVIRONMENT)/bin/cmake
PYTHON := $(ENVIRONMENT)/bin/python
NPM := $(ENVIRONMENT)/bin/npm
PYTHON_CLIENT := $(ENVIRONMENT)/conda-meta/gpuyard-python-client
PEERS := $(CURDIR)/.conda-peers
ZOO := $(CURDIR)/.conda-zoo
PRESETS := release sanitize threads fuzz
NODE_PACKAGES := node_modules/.package-lock.json
WEB_PACKAGES := client/web/node_modules/.package-lock.json

.NOTPARALLEL:
.PHONY: build demo test test-sanitize test-threads test-versions test-interop test-cluster \
	test-web test-chaos fuzz lint format generate peers bench bench-zoo bench-peers bench-full-size \
	bench-endurance package gpu-check-bundle environment server programs sanitized node-client clean

build: programs $(PYTHON_CLIENT) node-client

demo: server $(PYTHON_CLIENT)
	@$(PYTHON) examples/demo.py

test: build
	$(CMAKE) --build --preset release
	@scripts/fetch-promtool
	$(PYTHON) -m pytest
	$(NPM) test

test-sanitize: sanitized $(PYTHON_CLIENT) node-client
	GPUYARD_BIN_DIR=build/sanitize/bin $(PYTHON) -m pytest -m "not large and not release_only" $(TESTS)

# Only the core: gRPC comes prebuilt, so TSan cannot see its locks.
test-threads: environment
	$(CMAKE) --preset threads --log-level=WARNING
	$(CMAKE) --build --preset threads
	setarch --addr-no-randomize build/threads/bin/server_tests --gtest_brief=1 \
		--gtest_filter=-Simulation.Thousands*

test-versions: server
	client/python/scripts/test-versions

test-cluster: build
	tests/cluster/with-slurm $(PYTHON) -m pytest tests/cluster

test-web: programs $(WEB_PACKAGES)
	$(ENVIRONMENT)/bin/node --test --test-concurrency=2 --test-reporter=spec tests/web/*.test.mjs

test-chaos: build
	GPUYARD_CHAOS=10000,200,$${SEED:-1} $(PYTHON) -m pytest -rP tests/e2e/test_chaos.py
	GPUYARD_SWITCHING=10000,20,5 $(PYTHON) -m pytest -rP tests/named/test_switching.py
	GPUYARD_QUEUE_CHAOS=300,$${SEED:-1} $(PYTHON) -m pytest -rP tests/client/cli/queue -k three_accounts

test-interop: programs peers
	$(PEERS)/bin/python -m pytest tests/interop

fuzz: server $(PYTHON_CLIENT)
	$(CMAKE) --preset fuzz --log-level=WARNING
	$(CMAKE) --build --preset fuzz
	PYTHONPATH=tests $(PYTHON) tests/fuzz/run.py

lint: build $(WEB_PACKAGES)
	scripts/lint

format: $(NODE_PACKAGES)
	scripts/lint --format

# The clients' op functions, from the server's op table.
generate: server
	$(PYTHON) scripts/generate_ops build/release/bin/gpuyard-server

peers:
	@scripts/setup-env tests/bench/peers/environment.yml $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --root-user-action=ignore --no-deps \
		--no-build-isolation --editable client/python

# Without these two, OpenBLAS picks its best kernels, for NumPy as for us.
BENCH := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE PYTHONPATH=tests

bench: programs $(WEB_PACKAGES) $(PYTHON_CLIENT) peers bench-zoo
	$(CMAKE) --build --preset release --target batching_bench latency_bench planning_bench scaling_model
	@$(BENCH) $(PYTHON) tests/bench/reference_programs.py
	@$(BENCH) $(PYTHON) tests/bench/placement.py
	@$(BENCH) $(PYTHON) tests/bench/predictions.py
	@$(BENCH) $(PYTHON) tests/bench/lease_grant.py
	@$(BENCH) $(PYTHON) tests/bench/command_queue.py
	@$(BENCH) $(PYTHON) tests/bench/status.py
	@$(BENCH) $(PYTHON) tests/bench/open_page.py
	@$(BENCH) $(PYTHON) tests/bench/hostile.py
	@$(BENCH) $(PEERS)/bin/python tests/bench/peers/model_call.py
	@$(BENCH) $(PEERS)/bin/python tests/bench/peers/batching.py

# The first run exports the models to build/zoo/.
bench-zoo: server
	@scripts/setup-env tests/bench/zoo_environment.yml $(ZOO)
	$(ZOO)/bin/python -m pip install --quiet --root-user-action=ignore --no-deps \
		--no-build-isolation --editable client/python
	@$(BENCH) $(ZOO)/bin/python tests/bench/zoo_speed.py
	@$(BENCH) $(ZOO)/bin/python tests/bench/transformer.py

bench-peers: server peers bench-zoo
	$(CMAKE) --build --preset release --target latency_bench
	@$(BENCH) $(PEERS)/bin/python tests/bench/peers/compare.py

bench-endurance: server $(PYTHON_CLIENT)
	@$(BENCH) $(PYTHON) tests/bench/endurance.py

bench-full-size: server $(PYTHON_CLIENT)
	@$(BENCH) $(PYTHON) tests/bench/full_size.py

package: programs
	$(PYTHON) scripts/packaging/package.py build/release/bin build/package

gpu-check-bundle: programs
	$(CMAKE) --build --preset release --target conformance_tests
	$(PYTHON) tests/gpu_check/make_bundle.py build/release/bin build/gpuyard-gpu-check.tar.xz

clean:
	rm -rf build client/node/dist

# Packages keep their own dates, so Ninja would not notice that they have been replaced.
environment:
	@scripts/setup-env environment.yml $(ENVIRONMENT)
	@for cache in $(wildcard $(PRESETS:%=build/%/CMakeCache.txt)); do \
		if [ $$cache -ot $(ENVIRONMENT)/conda-meta/gpuyard-environment ]; then rm -r $${cache%/*}; fi; \
	done

# The links let gpuyard.local() find the server beside the environment's Python.
server: environment
	$(CMAKE) --preset release --log-level=WARNING
	$(CMAKE) --build --preset release --target gpuyard-server
	@ln -sf ../../build/release/bin/gpuyard-server $(ENVIRONMENT)/bin/

programs: server
	$(CMAKE) --build --preset release --target gpuyard_cli standin placement_bench
	@ln -sf ../../build/release/bin/gpuyard $(ENVIRONMENT)/bin/

sanitized: environment
	$(CMAKE) --preset sanitize --log-level=WARNING
	$(CMAKE) --build --preset sanitize

node-client: $(NODE_PACKAGES)
	$(NPM) run --silent build

$(PYTHON_CLIENT): client/python/pyproject.toml environment.yml | environment
	$(PYTHON) -m pip install --quiet --root-user-action=ignore --no-deps --no-build-isolation \
		--editable client/python
	@touch $@

# For the page's tests and its type check. CMake installs what the page is built from by itself.
$(WEB_PACKAGES): client/web/package.json | environment
	cd client/web && $(NPM) install --silent --no-audit --no-fund --ignore-scripts
	@touch $@

$(NODE_PACKAGES): package.json | environment
	$(NPM) install --silent --no-audit --no-fund --ignore-scripts
	@touch $@
