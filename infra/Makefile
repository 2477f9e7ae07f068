# `sam build` calls this for the layer, which Lambda unpacks in /opt. /opt/bin is on a function's PATH.
.PHONY: build-RenderersLayer
build-RenderersLayer:
	python3 tools/install.py layer "$(ARTIFACTS_DIR)"
