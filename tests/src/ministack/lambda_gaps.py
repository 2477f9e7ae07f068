"""What Lambda gives a custom runtime, and MiniStack gives one only in Docker."""

import os
import sys
import tempfile

from eks_gaps import open_session
from ministack.services import lambda_svc, sts
from patching import Function, Json, wrap


def role_credentials(function: Json) -> Json:
    """Returns one session that both MiniStack's IAM and the rig's cluster accept."""
    key, secret, token = open_session(function["Role"])
    account, role, name = function["Role"].split(":")[4], function["Role"].split("/")[-1], function["FunctionName"]
    identity = {"Arn": f"arn:aws:sts::{account}:assumed-role/{role}/{name}", "UserId": f"{role}:{name}"}
    sts.register_session(key, {**identity, "SecretAccessKey": secret, "SessionToken": token})
    return {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret, "AWS_SESSION_TOKEN": token}


def environment(original: Function, function: Json, *runtime: object) -> Json:
    """Each execution environment has its own /tmp and no home. Its PATH holds only its layers' programs."""
    layers = [
        lambda_svc._docker_extracted_dir(lambda_svc._resolve_layer_zip(one), "layer") for one in function["Layers"]
    ]
    variables = original(function, *runtime)
    del variables["HOME"]
    path = os.pathsep.join(f"{layer}/bin" for layer in layers)
    return {**variables, **role_credentials(function), "PATH": path, "TMPDIR": tempfile.mkdtemp()}


def concurrency(original: Function, mapping: Json, *others: object) -> int:
    """A Ref to a Number parameter is text, which CloudFormation converts and MiniStack does not."""
    return int(original(mapping, *others))


def print_log(original: Function, function: Json, request_id: str, log: str, *others: object, **named: object) -> None:
    """Copies what a function prints into MiniStack's own log, where it outlasts the stack's log groups."""
    name = function["config"]["FunctionName"]
    sys.stderr.write("".join(f"{name}: {line}\n" for line in log.splitlines()))
    original(function, request_id, log, *others, **named)


def bridge() -> None:
    wrap(lambda_svc, "_provided_worker_env", environment)
    wrap(lambda_svc, "_sqs_esm_concurrency", concurrency)
    wrap(lambda_svc, "_emit_lambda_logs", print_log)
