# Each target installs what it needs; see infra/setup.sh.

export CARGO_TARGET_DIR ?= $(CURDIR)/target
export WRANGLER_SEND_METRICS := false
export WRANGLER_HIDE_BANNER := true
export CLOUDFLARE_CF_FETCH_ENABLED := false
# Cargo would try to join make's job server.
unexport MAKEFLAGS MFLAGS

AS_ROOT := $(CURDIR)/infra/as-root.sh
BUNDLE := $(CARGO_TARGET_DIR)/bundle
WORKER_SOURCES := edge/src edge/Cargo.toml shared/src shared/lua shared/Cargo.toml Cargo.toml Cargo.lock wrangler.toml infra
# By content, so that a fresh checkout of the same sources does not build it again.
WORKER_DIGEST = $(shell { rustc --version; find $(WORKER_SOURCES) -type f | sort | xargs cksum; } | cksum | tr ' ' -)
SUITES := $(filter-out main,$(basename $(notdir $(wildcard tests/suites/*.rs))))
CARGO_TEST := cargo test --locked --workspace --config "target.'cfg(unix)'.runner = ['$(AS_ROOT)']"
# The suites mostly wait, so more of them run at once than there are cores.
THREADS ?= 6

.PHONY: demo test programs lint bench worker

demo:
	@infra/setup.sh demo
	@cargo build --locked --workspace --bins
	@if docker info >/dev/null 2>&1; then $(CARGO_TARGET_DIR)/debug/demo docker; \
	else $(AS_ROOT) $(CARGO_TARGET_DIR)/debug/demo lab; fi

test:
	@$(if $(filter-out $(SUITES),$(SUITE)),$(error there is no suite `$(SUITE)`; there are: $(SUITES)))
	@infra/setup.sh worker lab cloud $(if $(SUITE),,lint)
	@# Most of the Worker's build uses one core, so the rest goes on beside it.
	@$(MAKE) --no-print-directory --jobs 2 worker programs $(if $(SUITE),,lint)
ifdef SUITE
	$(CARGO_TEST) --test suites -- --test-threads $(THREADS) $(SUITE)::
else
	$(CARGO_TEST) --lib --tests --no-fail-fast -- --test-threads $(THREADS)
endif

programs:
	cargo build --locked --workspace --bins --tests

lint:
	@infra/setup.sh lint worker
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	infra/wasm.sh cargo clippy --locked -p davit-shared -p davit-edge --all-targets --target wasm32-unknown-unknown -- -D warnings
	luacheck --quiet shared/lua
	shellcheck .ci/run infra/*.sh tests/lab/*.sh sidecar/src/node/docker/*.sh sidecar/src/fleet/*.sh

bench: worker
	@infra/setup.sh lab
	cargo build --locked --release --workspace --bins
	$(AS_ROOT) $(CARGO_TARGET_DIR)/release/bench

# The bundle that `wrangler deploy` would upload, which is what the suites run in workerd.
worker:
	@infra/setup.sh worker
	@$(MAKE) --no-print-directory --silent $(BUNDLE)/built-from-$(WORKER_DIGEST)

$(BUNDLE)/built-from-%:
	rm -rf $(@D)
	infra/wrangler.sh deploy --dry-run --outdir $(@D)
	touch $@
