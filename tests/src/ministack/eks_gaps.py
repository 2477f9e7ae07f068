"""Joins MiniStack's EKS to the rig's cluster. MiniStack would otherwise run k3s in Docker."""

import json
import os
import urllib.request
from typing import Any

from ministack.services import eks
from ministack.services.cloudformation import provisioners
from patching import Function, Json, checked, wrap

# The address of tests/src/eks/server.py, and what DescribeCluster is to say of the cluster behind it.
STAND_IN = os.environ["RIG_EKS_URL"]
CLUSTER = json.loads(os.environ["RIG_EKS_CLUSTER"])
ADMINISTRATOR = {"username": os.environ["RIG_EKS_USER"], "groups": ["system:masters"]}
NO_RIGHTS = {"username": "no-access-entry"}
ADMIN_POLICY = "arn:aws:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy"
ACCESS_ENTRY = "AWS::EKS::AccessEntry"


def control(verb: str, body: Json) -> Any:  # noqa: ANN401
    with urllib.request.urlopen(f"{STAND_IN}/rig/{verb}", json.dumps(body).encode(), timeout=60) as reply:
        return json.load(reply)


def open_session(role: str) -> list[str]:
    """Returns an access key, its secret and a session token, with which the cluster recognises the role."""
    control("role", {"arn": role})
    return list(control("session", {"arn": role}))


def at_real_server(original: Function, cluster: Json) -> Json:
    return {**original(cluster), **(CLUSTER if cluster["name"] == CLUSTER["name"] else {})}


def associate_policy(original: Function, cluster: str, role: str, body: Json) -> tuple[int, Json, bytes]:
    reply = original(cluster, role, body)
    if (reply[0], cluster, body.get("policyArn")) == (200, CLUSTER["name"], ADMIN_POLICY):
        control("role", {"arn": role, "user": ADMINISTRATOR if body["accessScope"]["type"] == "cluster" else NO_RIGHTS})
    return reply


def delete_entry(original: Function, cluster: str, role: str) -> tuple[int, Json, bytes]:
    if cluster == CLUSTER["name"]:
        control("role", {"arn": role, "user": NO_RIGHTS})
    return original(cluster, role)


def create_resource(_logical_id: str, properties: Json, _stack: str) -> tuple[str, Json]:
    cluster, role = properties["ClusterName"], properties["PrincipalArn"]
    entry = {"principalArn": role, "kubernetesGroups": properties.get("KubernetesGroups", [])}
    created = json.loads(checked(eks._create_access_entry(cluster, entry)))
    for policy in properties.get("AccessPolicies", []):
        scope = {"type": policy["AccessScope"]["Type"], "namespaces": policy["AccessScope"].get("Namespaces", [])}
        checked(eks._associate_access_policy(cluster, role, {"policyArn": policy["PolicyArn"], "accessScope": scope}))
    return f"{role}|{cluster}", {"AccessEntryArn": created["accessEntry"]["accessEntryArn"]}


def delete_resource(_physical_id: str, properties: Json) -> None:
    eks._delete_access_entry(properties["ClusterName"], properties["PrincipalArn"])


def update_resource(physical_id: str, old: Json, new: Json, stack: str) -> tuple[str, Json]:
    delete_resource(physical_id, old)
    return create_resource(physical_id, new, stack)


def bridge() -> None:
    wrap(eks, "_sanitize", at_real_server)
    wrap(eks, "_associate_access_policy", associate_policy)
    wrap(eks, "_delete_access_entry", delete_entry)
    # MiniStack has the EKS calls for access entries, and not the CloudFormation resource.
    handlers = {"create": create_resource, "update": update_resource, "delete": delete_resource}
    provisioners._RESOURCE_HANDLERS[ACCESS_ENTRY] = handlers
    provisioners._REPLACING_PROPERTIES[ACCESS_ENTRY] = ("ClusterName", "PrincipalArn", "Type")
