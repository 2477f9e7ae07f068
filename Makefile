TOOLS := $(CURDIR)/.tools/bin

# On EC2, a deployment may need the instance's credentials. Nothing else may look for them.
deploy upgrade: export AWS_EC2_METADATA_DISABLED := $(or $(AWS_EC2_METADATA_DISABLED),false)

export PATH := $(TOOLS):$(PATH)
export AWS_EC2_METADATA_DISABLED := true
export SAM_CLI_TELEMETRY := 0

SHELL_SCRIPTS := .ci/run infra/tools/build_released.sh tests/src/watchdog.sh tests/src/argo_cd/isolate.sh tests/src/sam/janitor.sh
NO_AWS := AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null

.PHONY: build tools quick-lints lint advisories check test test-peers test-install released soak bench screenshots openapi reference demo dist version stack cli archive release-build deploy upgrade sam-build base-image local test-sam
.NOTPARALLEL:

# Every cargo command takes the whole workspace, so that all share one build of each dependency.
build:
	cargo build --workspace --locked

tools:
	@python3 infra/tools/install.py tools .tools

# The slow linters that are not cargo's run again only when one of their inputs is newer than their stamp.
STAMPS := .tools/linted
LINTER_PINS := infra/tools/pins.ini Makefile

$(STAMPS)/templates: template.yaml infra/cluster-access.yaml $(LINTER_PINS)
	$(NO_AWS) "$(TOOLS)/sam" validate --lint --region us-east-1
	$(NO_AWS) "$(TOOLS)/sam" validate --lint --region us-east-1 --template infra/cluster-access.yaml
	@mkdir -p $(@D) && touch $@

# The advisories are left to `make advisories`, since their database is on the internet.
$(STAMPS)/dependencies: deny.toml Cargo.lock $(wildcard Cargo.toml */Cargo.toml */*/Cargo.toml) $(LINTER_PINS)
	"$(TOOLS)/cargo-deny" --locked check --deny warnings bans licenses sources
	@mkdir -p $(@D) && touch $@

quick-lints: tools $(STAMPS)/templates $(STAMPS)/dependencies
	cargo fmt --all --check
	"$(TOOLS)/ruff" check --no-cache --config infra/ruff.toml infra tests
	"$(TOOLS)/ruff" format --no-cache --config infra/ruff.toml --check infra tests
	"$(TOOLS)/mypy" --config-file infra/mypy.ini infra
	"$(TOOLS)/shellcheck" $(SHELL_SCRIPTS)
	"$(TOOLS)/actionlint"

lint: quick-lints
	cargo clippy --workspace --all-targets --locked -- --deny warnings

advisories:
	@python3 infra/tools/install.py tools .tools linters
	"$(TOOLS)/cargo-deny" --locked check advisories

UNIT_TESTS := --lib --bin coracle
# To stay quick, this leaves to `make test` the clippy lints of test code, and the tests named `slow_…`.
# It builds the unit tests and the simulation in one command, which keeps every core busy.
check: quick-lints
	cargo clippy --workspace --locked -- --deny warnings
	cargo test --workspace --locked --quiet $(UNIT_TESTS) --test simulation --no-run
	cargo test --workspace --locked --quiet $(UNIT_TESTS) -- --skip ::slow_
	SEEDS=2 cargo test --workspace --locked --quiet --test simulation -- released:: every_seed --skip ::slow_

# The end-to-end tests mostly wait, so more of them run at once than there are cores.
TEST_THREADS ?= $(shell expr $$(nproc) + 6)
# They run the binaries, which `cargo test` alone does not build.
test: lint build
	cargo test --workspace --locked --tests -- --test-threads $(TEST_THREADS)

# Argo CD and Gitea are installed, and the tests are built, before the network goes away.
test-peers: tools build
	python3 infra/tools/install.py tools .tools gitea
	cargo test --workspace --locked --test e2e --no-run
	python3 infra/tools/install.py run argo-cd tests/src/argo_cd/isolate.sh \
		cargo test --workspace --frozen --test e2e -- --ignored --test-threads 3 peers::

# The release that the tests upgrade from.
released:
	infra/tools/build_released.sh f8850bf

# MiniStack and OpenTofu are installed, and everything is built, before the network goes away.
test-install: tools build released
	python3 infra/tools/install.py tools .tools ministack opentofu
	"$(TOOLS)/tofu" fmt -check -diff -recursive infra/terraform
	cargo test --workspace --locked --test install --no-run
	tests/src/argo_cd/isolate.sh cargo test --workspace --frozen --test install -- --ignored

openapi:
	UPDATE_OPENAPI=1 cargo test --workspace --locked --test e2e -- the_openapi_file_is

reference: build
	UPDATE_REFERENCE=1 cargo test --workspace --locked --test e2e -- the_command_reference_is

SEEDS ?= 20000
soak:
	SEEDS=$(SEEDS) cargo test --workspace --locked --profile soak --test simulation -- every_seed

RUNS ?= 5
FUNCTIONS := $(addprefix --bin coracle-,webhook sweep reconcile api)
# Only the comparison with Argo CD needs `coracle`, Argo CD itself and a network namespace.
WITH_ARGO_CD := $(filter argo-cd,$(or $(WORK),argo-cd))
BENCH_BINARIES := $(FUNCTIONS) --bin coracle-bench $(if $(WITH_ARGO_CD),--bin coracle)
BENCH_NETWORK := $(if $(WITH_ARGO_CD),python3 infra/tools/install.py run argo-cd tests/src/argo_cd/isolate.sh)
bench: tools
	cargo build --release --workspace --locked --no-default-features $(BENCH_BINARIES)
	$(BENCH_NETWORK) "$${CARGO_TARGET_DIR:-target}/release/coracle-bench" $(RUNS) $(WORK)

screenshots: tools build
	cargo test --workspace --locked --test e2e -- --ignored dashboard::pictures

demo: tools build
	"$${CARGO_TARGET_DIR:-target}/debug/coracle-demo" $(if $(filter 1,$(KEEP)),--keep)

VERSION := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)
# Lambda's processor. The CLI is built for this machine's.
ARCHITECTURE := x86_64
DIST := dist
STACK := $(DIST)/stack-$(ARCHITECTURE)
COMPRESSION := 9

CLI_TARGET = $(shell rustc --print host-tuple)
# Apart from the ordinary build, whose linker is another.
CLI_TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)/dist
BINARY = $(CLI_TARGET_DIR)/$(CLI_TARGET)/release/coracle
# The oldest systems that the CLI runs on, whatever builds it. RHEL 8 has glibc 2.28, and helm needs macOS 12.
CLI_BUILD_Linux = python3 infra/tools/install.py run builder cargo-zigbuild zigbuild --target $(CLI_TARGET).2.28
CLI_BUILD_Darwin = MACOSX_DEPLOYMENT_TARGET=12.0 cargo build --target $(CLI_TARGET)

dist: stack cli archive

version:
	@echo $(VERSION)

stack:
	$(MAKE) --file infra/Makefile stack SAM_BUILD_MODE=release CORACLE_ARCHITECTURE=$(ARCHITECTURE) \
		VERSION=$(VERSION) COMPRESSION=$(COMPRESSION) STACK="$(STACK)"

# The package alone, as `cargo install` builds it, so that it gets no feature that only the tests ask for.
cli:
	$(CLI_BUILD_$(shell uname -s)) --release --locked --package coracle --target-dir "$(CLI_TARGET_DIR)"

archive:
	python3 infra/tools/archive.py --stack "$(STACK)" "$(BINARY)" "$(DIST)" $(COMPRESSION)

SAM_TEMPLATE := .aws-sam/template-$(ARCHITECTURE).yaml
# SAM's cache would miss a change in shared/. Cargo's does not.
SAM_BUILD := CORACLE_ARCHITECTURE=$(ARCHITECTURE) "$(TOOLS)/sam" build --no-cached --template $(SAM_TEMPLATE) --base-dir .

# The template whose Architecture parameter admits only what is about to be built.
.aws-sam/template-x86_64.yaml .aws-sam/template-arm64.yaml: .aws-sam/template-%.yaml: template.yaml
	@mkdir -p $(@D)
	sed -E 's/^( +(Default|AllowedPattern|BuildArchitecture)): x86_64$$/\1: $*/' $< >$@

release-build: $(SAM_TEMPLATE)
	@python3 infra/tools/install.py tools .tools sam
	env -u SAM_BUILD_MODE $(SAM_BUILD)
	@bytes=$$(cat .aws-sam/build/ReconcileFunction/bootstrap .aws-sam/build/RenderersLayer/bin/* | wc -c); \
		echo "reconcile and its layer take $$((bytes >> 20)) MiB, and Lambda allows 250 MiB."; \
		test "$$bytes" -lt $$((250 << 20))

# After the first time, samconfig.toml holds the stack's name and the other answers.
deploy: release-build
	"$(TOOLS)/sam" deploy --guided --confirm-changeset $(if $(wildcard samconfig.toml),,--stack-name coracle)

# Without --guided, SAM keeps the stack's own value of each parameter that it is not given.
upgrade: release-build
	"$(TOOLS)/sam" deploy --stack-name "$${CORACLE_STACK:-coracle}" --confirm-changeset --resolve-s3 \
		--capabilities CAPABILITY_IAM --parameter-overrides Architecture=$(ARCHITECTURE) $(PARAMETERS)

# Unoptimised, and so kept from where `sam deploy` looks.
sam-build: tools $(SAM_TEMPLATE)
	$(NO_AWS) SAM_BUILD_MODE=debug $(SAM_BUILD) --build-dir .aws-sam/debug

base-image:
	python3 infra/tools/base_image.py .aws-sam/base-image.tar

IMAGE := aws
local: sam-build build $(if $(filter stand-in,$(IMAGE)),base-image)
	"$${CARGO_TARGET_DIR:-target}/debug/coracle-local" $(IMAGE)

# One at a time, since SAM gives every image with this layer the same name.
test-sam: sam-build build base-image
	cargo test --workspace --locked --test sam -- --ignored --test-threads 1
