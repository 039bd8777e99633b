# Each target installs what it needs; see infra/setup.sh.

export CARGO_TARGET_DIR ?= $(CURDIR)/target
export WRANGLER_SEND_METRICS := false
export WRANGLER_HIDE_BANNER := true
export CLOUDFLARE_CF_FETCH_ENABLED := false
# Cargo would try to join make's job server.
unexport MAKEFLAGS MFLAGS

AS_ROOT := $(CURDIR)/infra/as-root.sh
PYTHON := $(shell . infra/tools.sh && echo "$$DAVIT_TOOLS")/python/bin/python
BUNDLE := $(CARGO_TARGET_DIR)/bundle
WORKER_SOURCES := edge/src edge/build.rs edge/Cargo.toml edge/openapi.json shared/src shared/build shared/lua shared/Cargo.toml \
  shared/cipher shared/fetcher-protocol shared/guest-protocol Cargo.toml Cargo.lock wrangler.toml infra/setup.sh infra/wasm.sh
# By content, so that a fresh checkout of the same sources does not build it again.
WORKER_DIGEST = $(shell { rustc --version; find $(WORKER_SOURCES) -type f | sort | xargs cksum; } | cksum | tr ' ' -)
SUITES := $(filter-out main,$(basename $(notdir $(wildcard tests/suites/*.rs))))
CARGO_TEST := cargo test --locked --workspace --config "target.'cfg(unix)'.runner = ['$(AS_ROOT)']"
# The suites mostly wait, so more of them run at once than there are cores.
THREADS ?= 6
# These tests are left out of `make test`, to keep it short. `test-all` empties the list through the environment.
SLOW ?= $(shell cat tests/slow.txt)
# Whether a suite's slow tests are to run.
runs = $(if $(SUITE),$(filter $1,$(SUITE)),$(if $(SLOW),,yes))

.PHONY: demo test test-all test-vm programs beside-programs generated client lint bench chaos worker image archive packages installed installed-clients released

demo:
	@infra/setup.sh demo
	@cargo build --locked --workspace
	@if docker info >/dev/null 2>&1; then $(CARGO_TARGET_DIR)/debug/demo docker; \
	else $(AS_ROOT) $(CARGO_TARGET_DIR)/debug/demo lab; fi

test:
	@$(if $(filter-out $(SUITES),$(SUITE)),$(error there is no suite `$(SUITE)`; there are: $(SUITES)))
	@infra/setup.sh native guests
	@# Downloads and most of the Worker's build leave a core idle, so the native build goes on beside them.
	@$(MAKE) --no-print-directory --jobs 2 programs beside-programs
ifdef SUITE
	$(CARGO_TEST) --test suites -- --test-threads $(THREADS) $(SUITE)::
else
	@$(CARGO_TEST) --lib --tests --no-fail-fast -- --test-threads $(THREADS) --skip machine:: $(SLOW:%=--skip %)
	@# The emulated machine runs alone. With a share of the cores, it takes longer over an SSH login than a sidecar waits.
	@$(if $(call runs,machine),$(CARGO_TEST) --test suites -- --test-threads 1 machine::)
	@$(if $(SLOW),echo 'The $(words $(SLOW)) entries of tests/slow.txt were left out. `make test-all` runs them too.')
endif

beside-programs:
	@infra/setup.sh worker lab lab-extras cloud acme store forks cluster web e2b python $(if $(SUITE),,lint) $(if $(call runs,openapi),schemathesis) \
	  $(if $(call runs,machine),machine) $(if $(call runs,e2b),interpreter) $(if $(call runs,production),cloudflare)
	@$(MAKE) --no-print-directory --jobs 2 worker client $(if $(SUITE),,lint) $(if $(call runs,install),installed installed-clients) \
	  $(if $(call runs,upgrade production),released)

test-all:
	@$(MAKE) --no-print-directory test SLOW=

# A real Debian machine under QEMU: a fleet's cloud-config, `davit up`, the systemd unit, disk limits and a reboot.
test-vm:
	@$(MAKE) --no-print-directory test SUITE=machine THREADS=1

# After a change to the API. Tests fail until these are up to date.
generated:
	@infra/setup.sh web python
	cargo build --locked --workspace
	$(CARGO_TARGET_DIR)/debug/davit schema --openapi >edge/openapi.json
	infra/npm.sh run --silent generate --workspace client
	$(PYTHON) python/generate.py

client:
	@infra/setup.sh web
	infra/npm.sh run --silent build

# From the last commit, with a `node` that fails and no musl target. Unoptimised, since only how it is put together is in
# question. Cargo takes a checkout never to change, so the fingerprints of the last one's build scripts are removed.
installed:
	rm -rf $(CARGO_TARGET_DIR)/install/debug/.fingerprint/davit-*
	mkdir -p $(CARGO_TARGET_DIR)/no-node && ln -sf /bin/false $(CARGO_TARGET_DIR)/no-node/node
	PATH="$(CARGO_TARGET_DIR)/no-node:$$PATH" RUSTC=$(CURDIR)/tests/lab/rustc-without-musl.sh \
	  CARGO_TARGET_DIR=$(CARGO_TARGET_DIR)/install cargo install --quiet --locked --debug \
	  --force --git file://$(CURDIR) --root $(CARGO_TARGET_DIR)/installed davit

# The two clients, as a tarball for npm and a wheel for pip.
PACKAGES := $(CARGO_TARGET_DIR)/packages

packages:
	@infra/setup.sh web python
	rm -rf $(PACKAGES) && mkdir -p $(PACKAGES)
	infra/npm.sh pack --silent --workspace client --pack-destination $(PACKAGES)
	$(PYTHON) -m build --quiet --no-isolation --wheel --outdir $(PACKAGES) python

# From those packages, and from the last commit.
installed-clients: client packages
	infra/install-clients.sh $(CARGO_TARGET_DIR)/clients/package $(PACKAGES)/*.tgz $(PACKAGES)/*.whl
	infra/install-clients.sh $(CARGO_TARGET_DIR)/clients/git davit-client@git+file://$(CURDIR) 'git+file://$(CURDIR)#subdirectory=python'

# The last release's `davit`, for the `upgrade` suite.
RELEASE := 9469e6a
RELEASED := $(CARGO_TARGET_DIR)/released

released: $(RELEASED)/$(RELEASE)
	ln -sf $(RELEASE) $(RELEASED)/davit

$(RELEASED)/$(RELEASE):
	mkdir -p $@.source && git archive $(RELEASE) | tar -x -C $@.source
	cd $@.source && CARGO_TARGET_DIR=$@.source/target cargo build --quiet --locked -p davit
	mv $@.source/target/debug/davit $@ && rm -r $@.source

image:
	@infra/setup.sh guests
	cargo build --locked --release
	infra/image.sh $(CARGO_TARGET_DIR)/release/davit

archive:
	@infra/setup.sh guests
	cargo build --locked --release
	@infra/archive.sh $(CARGO_TARGET_DIR)/release/davit $(CARGO_TARGET_DIR)

programs:
	cargo build --locked --workspace --lib --bins --tests

lint: client
	@infra/setup.sh lint worker
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	infra/wasm.sh cargo clippy --locked -p davit-shared -p davit-edge -p davit-peer --all-targets --target wasm32-unknown-unknown -- -D warnings
	infra/npm.sh run --silent lint
	$(PYTHON) -m ruff format --quiet --check
	$(PYTHON) -m ruff check --quiet
	$(PYTHON) -m mypy --no-error-summary --cache-dir $(CARGO_TARGET_DIR)/mypy
	luacheck --quiet shared/lua
	@! grep -rnE '\{davit\}+:|\.key\([^)]*[a-z]' tests/src tests/suites --exclude=layout.rs || { echo 'Only tests/src/lab/layout.rs may name a Redis key.'; false; }
	@! grep -rnE '^[^/]*crate::(policy|store)' shared/src/model && ! grep -rnE '^[^/]*crate::store' shared/src/policy || { echo 'In shared, store uses policy, and policy uses model.'; false; }
	shellcheck .ci/run infra/*.sh tests/lab/*.sh sidecar/src/up/*.sh sidecar/docker/src/*.sh shared/src/policy/*.sh \
	  shared/src/model/spec/build/*.sh sidecar/controllers/src/build/*.sh

bench: worker
	@infra/setup.sh guests lab lab-extras store peers e2b
	infra/wasm.sh worker-build tests/peer --profile worker --no-opt
	cargo build --locked --release --workspace
	$(AS_ROOT) $(CARGO_TARGET_DIR)/release/bench $(PART)

SEEDS ?= 1 1000
SECONDS_IN_LAB ?= 600

chaos: worker
	@infra/setup.sh lab
	cargo build --locked --release --workspace
	$(AS_ROOT) $(CARGO_TARGET_DIR)/release/chaos simulate $(SEEDS)
	$(AS_ROOT) $(CARGO_TARGET_DIR)/release/chaos lab $(SECONDS_IN_LAB)

# The bundle that `wrangler deploy` would upload, which is what the suites run in workerd.
worker:
	@infra/setup.sh worker
	@$(MAKE) --no-print-directory --silent $(BUNDLE)/built-from-$(WORKER_DIGEST)

$(BUNDLE)/built-from-%:
	rm -rf $(@D)
	infra/wrangler.sh deploy --dry-run --outdir $(@D)
	touch $@
