PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo quick test system lint bench

demo: .venv/installed
	$(BIN)/kwota run examples/demo.yaml

quick: .venv/installed-dev
	$(BIN)/pytest -q -m 'not slow'

# Tests on a control plane mostly wait, so two workers, each with its own, fit on two cores.
test: .venv/installed-dev
	$(BIN)/pytest -q -rsfE --numprocesses 2 --dist loadfile

system: .venv/installed-dev
	$(BIN)/pytest -q -rs tests/system

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks.engine
	$(BIN)/python -m benchmarks.cliffs
	$(BIN)/python -m benchmarks.growth
	$(BIN)/python -m benchmarks.cold_start
	$(BIN)/python -m benchmarks.limits
	$(BIN)/python -m benchmarks.topology
	$(BIN)/python -m benchmarks.pod_queue
	$(BIN)/python -m benchmarks.simulate
	$(BIN)/python -m benchmarks.dependencies
	$(BIN)/python -m benchmarks.history
	$(BIN)/python -m benchmarks.dispatcher
	$(BIN)/python -m benchmarks.fleet_backlog

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable '.[all]'
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev]'
	touch $@

# Releasing: see docs/releasing.md.
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
IMAGE := $(if $(REGISTRY),$(REGISTRY)/)kwota:$(VERSION)
REGISTRY_HOST := $(firstword $(subst /, ,$(REGISTRY)))
PLATFORMS ?= linux/amd64 linux/arm64
DIST ?= dist
WHEEL := $(DIST)/kwota-$(VERSION)-py3-none-any.whl
CHART := $(DIST)/kwota-$(VERSION).tgz

.PHONY: version-matches-tag registry-is-set wheel chart images smoke kind-smoke login publish

version-matches-tag:
	@test "$$TAG" = "v$(VERSION)" || { echo "TAG is '$$TAG', but pyproject.toml asks for v$(VERSION)" >&2; exit 1; }
	@for field in version appVersion; do \
	  grep -qxF "$$field: $(VERSION)" chart/Chart.yaml || { echo "chart/Chart.yaml: $$field is not $(VERSION)" >&2; exit 1; }; \
	done

registry-is-set:
	@test -n "$(REGISTRY)" || { echo "REGISTRY is not set: give the HOST/PATH under which to publish" >&2; exit 1; }

wheel:
	$(PYTHON) -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir $(DIST) .

# The packaged chart names the image that is released with it.
chart:
	rm -rf $(DIST)/chart && mkdir -p $(DIST) && cp -R chart $(DIST)/chart
	sed 's|^image: ""$$|image: "$(IMAGE)"|' chart/values.yaml >$(DIST)/chart/values.yaml
	helm package $(DIST)/chart --destination $(DIST)
	rm -rf $(DIST)/chart

# Docker may hold only one platform under a name, so each is built and tried in turn, and this machine's is kept.
images:
	for platform in $(PLATFORMS); do \
	  docker buildx build --platform $$platform --tag $(IMAGE) --load . && \
	  docker run --rm --platform $$platform --read-only --interactive $(IMAGE) check --strict - <tools/smoke/queues.yaml \
	  || exit; \
	done
	docker buildx build --tag $(IMAGE) --load .

smoke:
	tools/smoke/run $(IMAGE)

kind-smoke: wheel chart images
	tools/smoke/on-kind $(WHEEL) $(CHART) $(IMAGE)

login: registry-is-set
	printenv REGISTRY_PASSWORD | docker login $(REGISTRY_HOST) --username "$$REGISTRY_USER" --password-stdin
	printenv REGISTRY_PASSWORD | helm registry login $(REGISTRY_HOST) --username "$$REGISTRY_USER" --password-stdin

publish: version-matches-tag registry-is-set
	docker buildx build $(addprefix --platform=,$(PLATFORMS)) --tag $(IMAGE) --push .
	helm push $(CHART) oci://$(REGISTRY)/charts
	gh release create v$(VERSION) --verify-tag --generate-notes $(WHEEL) $(CHART)
