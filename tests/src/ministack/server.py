"""MiniStack with its gaps bridged, and a second port through which the rig calls boto3.

Usage: server.py CONTROL_PORT. MiniStack's own settings come from the environment.
"""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import boto3
import cloudformation_gaps
import eks_gaps
import iam_gaps
import lambda_gaps
from botocore.exceptions import ClientError
from ministack import app
from ministack.services import eventbridge

# MiniStack's root user, which the rig alone uses.
SESSION = boto3.Session("test", "test", region_name=os.environ["MINISTACK_REGION"])
CLIENTS: dict[str, Any] = {}
CLIENTS_LOCK = threading.Lock()


def call(service: str, operation: str, arguments: dict[str, Any]) -> object:
    # A session may not be shared between threads, though its clients may.
    with CLIENTS_LOCK:
        if service not in CLIENTS:
            CLIENTS[service] = SESSION.client(service)
    return getattr(CLIENTS[service], operation)(**arguments)


class Control(BaseHTTPRequestHandler):
    """Answers POST /SERVICE/OPERATION, whose body holds the arguments. An error of AWS's comes back with status 400."""

    def do_POST(self) -> None:
        _, service, operation = self.path.split("/")
        arguments = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            status, reply = 200, call(service, operation, arguments)
        except ClientError as error:
            status, reply = 400, error.response["Error"]
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply, default=str).encode())


cloudformation_gaps.bridge()
eks_gaps.bridge()
iam_gaps.bridge()
lambda_gaps.bridge()
# By default a schedule fires up to 10 seconds late, and `coracle install` waits for one.
eventbridge._SCHEDULER_TICK_INTERVAL = 1
control = ThreadingHTTPServer(("127.0.0.1", int(sys.argv.pop())), Control)
threading.Thread(target=control.serve_forever, daemon=True).start()
app.main()
