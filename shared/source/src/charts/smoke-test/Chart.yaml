apiVersion: v2
name: smoke-test
description: The app that `coracle doctor --smoke-test` deploys.
version: 1.0.0
