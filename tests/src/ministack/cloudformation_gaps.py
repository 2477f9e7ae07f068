"""What CloudFormation does with the stack's template, and MiniStack does not."""

import json
import os
from functools import partial

from ministack.services import apigateway
from ministack.services.cloudformation import changesets, engine, provisioners
from patching import Function, Json, checked, wrap

HTTP_API, SECRET = "AWS::ApiGatewayV2::Api", "AWS::SecretsManager::Secret"


def without_disabled_resources(original: Function, template: Json, parameters: Json, *stack: str) -> Json:
    """A change set adds or removes a resource when its Condition changes, and never lists one that stays off."""
    conditions = engine._evaluate_conditions(template, parameters)
    resources = original(template, parameters, *stack).get("Resources", {})
    return {"Resources": {name: one for name, one in resources.items() if conditions.get(one.get("Condition"), True)}}


def import_routes(api_id: str, openapi: Json) -> None:
    """SAM states an HTTP API's routes as an OpenAPI Body, which MiniStack ignores."""
    apigateway._routes[api_id], apigateway._integrations[api_id] = {}, {}
    schemes = openapi.get("components", {}).get("securitySchemes", {})
    iam = {name for name, scheme in schemes.items() if scheme.get("x-amazon-apigateway-authtype") == "awsSigv4"}
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            target = {"integrationUri": operation["x-amazon-apigateway-integration"]["uri"]}
            integration = json.loads(checked(apigateway._create_integration(api_id, target)))
            is_signed = any(iam & requirement.keys() for requirement in operation.get("security", []))
            verb = "ANY" if method == "x-amazon-apigateway-any-method" else method.upper()
            route = {
                "routeKey": f"{verb} {path}",
                "target": f"integrations/{integration['integrationId']}",
                "authorizationType": "AWS_IAM" if is_signed else "NONE",
            }
            checked(apigateway._create_route(api_id, route))


def finish_api(api_id: str, properties: Json) -> tuple[str, Json]:
    import_routes(api_id, properties["Body"])
    # MiniStack's usual address is a subdomain of its host, which no resolver knows here. It also serves this one.
    endpoint = f"{os.environ['AWS_ENDPOINT_URL']}/_aws/execute-api/{api_id}"
    return api_id, {"ApiId": api_id, "ApiEndpoint": endpoint}


def create_api(original: Function, logical_id: str, properties: Json, stack: str) -> tuple[str, Json]:
    return finish_api(original(logical_id, properties, stack)[0], properties)


def update_api(original: Function, api_id: str, old: Json, new: Json, *names: str) -> tuple[str, Json]:
    return finish_api(original(api_id, old, new, *names)[0], new)


def without_metric_math(original: Function, name: str, properties: Json) -> Json:
    """MiniStack refuses an alarm on an expression. No test reads an alarm, so it is given the first metric alone."""
    metrics = [query["MetricStat"]["Metric"] for query in properties.get("Metrics", []) if "MetricStat" in query]
    return original(name, {**properties, **metrics[0], "Metrics": []} if metrics else properties)


def create_secret(original: Function, *arguments: object) -> tuple[str, Json]:
    """A secret's physical id, and so its Ref, is its ARN. MiniStack uses its name."""
    _, attributes = original(*arguments)
    return attributes["Arn"], attributes


def secret_name(arn: str) -> str:
    return arn.partition(":secret:")[2].rpartition("-")[0]


def update_secret(original: Function, arn: str, *others: object) -> tuple[str, Json]:
    return create_secret(original, secret_name(arn), *others)


def delete_secret(original: Function, arn: str, properties: Json) -> None:
    original(secret_name(arn), properties)


def wrap_handlers(resource_type: str, **wrappers: Function) -> None:
    handlers = provisioners._RESOURCE_HANDLERS[resource_type]
    handlers.update({verb: partial(wrapper, handlers[verb]) for verb, wrapper in wrappers.items()})


def bridge() -> None:
    wrap(provisioners, "_cw_metric_alarm_record", without_metric_math)
    wrap(changesets, "_resolve_props_for_diff", without_disabled_resources)
    wrap_handlers(SECRET, create=create_secret, update=update_secret, delete=delete_secret)
    wrap_handlers(HTTP_API, create=create_api, update=update_api)
