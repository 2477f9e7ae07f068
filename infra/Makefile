# `sam build` runs build-RESOURCE in the project's root, and packs what that leaves in ARTIFACTS_DIR.
# `make stack` runs the rule of that name, which needs no SAM.
#
# SAM's own Rust builder would compile each function with its own features, and so many dependencies four times,
# and cannot be told to keep to Cargo.lock.

# SAM does not pass it on. The root Makefile sets it, together with the template's Architecture parameter.
CORACLE_ARCHITECTURE ?= x86_64

GLIBC := 2.34
TARGET := $(subst arm64,aarch64,$(CORACLE_ARCHITECTURE))-unknown-linux-gnu.$(GLIBC)
MODE := $(if $(filter debug,$(SAM_BUILD_MODE)),debug,release)
# Apart from the ordinary build, since the two have different linkers and would keep undoing each other.
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)/sam
OUTPUT := $(TARGET_DIR)/lambda/$(CORACLE_ARCHITECTURE)-$(MODE)
FUNCTIONS := coracle-webhook coracle-sweep coracle-reconcile coracle-api coracle-plugin

# The few tests in `sam local` would not win back the time that optimising the dependencies takes.
export CARGO_PROFILE_DEV_OPT_LEVEL := 0

.PHONY: functions stack build-RenderersLayer

# The CLI and the rig are left out, so that the embedded table and the paused clock that they ask for are too.
# SAM shows only stdout while it waits.
functions:
	@CARGO_TARGET_DIR="$(TARGET_DIR)" python3 infra/tools/install.py run builder \
		cargo-lambda lambda build --locked $(filter --release,--$(MODE)) --target $(TARGET) --lambda-dir "$(OUTPUT)" \
		--workspace --exclude coracle --exclude coracle-rig $(FUNCTIONS:%=--bin %) 2>&1

stack: functions
	rm -rf "$(OUTPUT)-layer"
	python3 infra/tools/install.py layer "$(OUTPUT)-layer" $(CORACLE_ARCHITECTURE)
	python3 infra/tools/package_stack.py --template template.yaml --functions "$(OUTPUT)" --layer "$(OUTPUT)-layer" \
		--architecture $(CORACLE_ARCHITECTURE) --version $(VERSION) --compression $(COMPRESSION) "$(STACK)"

build-%Function: functions
	@cp "$(OUTPUT)/coracle-$$(echo $* | tr '[:upper:]' '[:lower:]')/bootstrap" "$(ARTIFACTS_DIR)"

# Lambda unpacks a layer in /opt, and /opt/bin is on a function's PATH.
build-RenderersLayer:
	@python3 infra/tools/install.py layer "$(ARTIFACTS_DIR)" $(CORACLE_ARCHITECTURE)
