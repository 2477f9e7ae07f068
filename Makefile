TOOLS := $(CURDIR)/.tools/bin

export PATH := $(TOOLS):$(PATH)
export AWS_EC2_METADATA_DISABLED := true
export SAM_CLI_TELEMETRY := 0

SHELL_SCRIPTS := .ci/run tests/src/watchdog.sh

.PHONY: build tools lint test soak demo
.NOTPARALLEL:

# Every cargo command takes the whole workspace, so that all share one build of each dependency.
build:
	cargo build --workspace --locked

tools:
	@python3 infra/tools/install.py tools .tools

lint: tools
	cargo fmt --all --check
	"$(TOOLS)/ruff" check --no-cache infra
	"$(TOOLS)/ruff" format --no-cache --check infra
	"$(TOOLS)/mypy" --config-file infra/mypy.ini infra
	"$(TOOLS)/shellcheck" $(SHELL_SCRIPTS)
	AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null "$(TOOLS)/sam" validate --lint --region us-east-1
	cargo clippy --workspace --all-targets --locked -- --deny warnings

# The end-to-end tests run the binaries, which `cargo test` alone does not build.
test: tools lint build
	cargo test --workspace --locked

SEEDS ?= 20000
soak:
	SEEDS=$(SEEDS) cargo test --workspace --locked --profile soak --test simulation -- every_seed

demo: tools build
	"$${CARGO_TARGET_DIR:-target}/debug/coracle-demo" $(if $(filter 1,$(KEEP)),--keep)
