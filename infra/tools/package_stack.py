"""Write what `coracle install` deploys: a zip of each function and layer, the template, and a manifest of them."""

from __future__ import annotations

import argparse
import hashlib
import json
import shutil
import stat
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from elf import architecture_of
from install import HERE, LAMBDA_MACHINES, Environment, InstallError, run, this_machine

Json = dict[str, Any]
# The files of one zip, by their paths in it.
Contents = dict[str, Path]

# CloudFormation's limit for a TemplateBody, and Lambda's for a function with its layers, unzipped.
TEMPLATE_LIMIT = 51_200
UNZIPPED_LIMIT = 250 << 20
FUNCTION, LAYER = "AWS::Serverless::Function", "AWS::Serverless::LayerVersion"
CODE_PROPERTY = {FUNCTION: "CodeUri", LAYER: "ContentUri"}
BUILD_METADATA = {"BuildArchitecture", "BuildMethod", "ContextPath", "WorkingDirectory"}
LAYER_ZIP = "renderers.zip"
BUCKET_PARAMETER = {
    "Type": "String",
    "Description": "The S3 bucket, in this region, that holds the functions' code.",
    "AllowedPattern": "[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]",
}


def read_template(path: Path) -> Json:
    bootstrap = Environment.pinned("bootstrap", this_machine())
    bootstrap.ensure()
    template = json.loads(run(bootstrap.path_of("python"), HERE / "yaml_to_json.py", path))
    if not isinstance(template, dict) or "Architecture" not in template.get("Parameters", {}):
        raise InstallError(f"{path} is not Coracle's template: it has no parameter Architecture")
    return template


def with_code(template: Json) -> list[Json]:
    return [resource for resource in template["Resources"].values() if resource["Type"] in CODE_PROPERTY]


def zip_name(resource: Json) -> str:
    return LAYER_ZIP if resource["Type"] == LAYER else f"{Path(resource['Properties']['CodeUri']).name}.zip"


def function_contents(functions: Path, name: str) -> Contents:
    path = functions / f"coracle-{name}"
    for executable in (path, path / "bootstrap"):
        if executable.is_file():
            return {"bootstrap": executable}
    raise InstallError(f"the function {name} is not built: neither {path} nor {path}/bootstrap is a file")


def layer_contents(layer: Path) -> Contents:
    contents = {path.relative_to(layer).as_posix(): path for path in layer.rglob("*") if path.is_file()}
    if not any(name.startswith("bin/") for name in contents):
        raise InstallError(f"{layer}/bin holds no program; `install.py layer {layer} ARCHITECTURE` fills it")
    return contents


def find_contents(template: Json, functions: Path, layer: Path) -> dict[str, Contents]:
    names = [zip_name(resource) for resource in with_code(template)]
    return {
        name: layer_contents(layer) if name == LAYER_ZIP else function_contents(functions, Path(name).stem)
        for name in names
    }


def check_architecture(zips: dict[str, Contents], architecture: str) -> None:
    for contents in zips.values():
        for path in contents.values():
            if (found := architecture_of(path)) not in (None, architecture):
                raise InstallError(f"{path} is built for {found}, and --architecture is {architecture}")


def check_sizes(template: Json, zips: dict[str, Contents]) -> None:
    layers = [{"Ref": name} for name, resource in template["Resources"].items() if resource["Type"] == LAYER]
    for resource in with_code(template):
        names = [zip_name(resource)]
        if any(layer in layers for layer in resource["Properties"].get("Layers", [])):
            names.append(LAYER_ZIP)
        size = sum(path.stat().st_size for name in names for path in zips[name].values())
        if size > UNZIPPED_LIMIT:
            raise InstallError(
                f"{' with '.join(names)} unzips to {size:,} bytes, and Lambda allows {UNZIPPED_LIMIT:,} (250 MiB); "
                "use a release build, or strip the programs"
            )


def write_zip(path: Path, contents: Contents, compression: int) -> None:
    """The same files give the same bytes, so that an upgrade leaves alone the code that has not changed."""
    method = zipfile.ZIP_DEFLATED if compression else zipfile.ZIP_STORED
    with zipfile.ZipFile(path, "w") as archive:
        for name, source in sorted(contents.items()):
            entry = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
            # By name and not by the source's mode, which a copy between CI jobs loses.
            executable = name == "bootstrap" or name.startswith("bin/")
            entry.external_attr = (stat.S_IFREG | (0o755 if executable else 0o644)) << 16
            archive.writestr(entry, source.read_bytes(), method, compression)


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def packaged_template(template: Json, keys: dict[str, str], architecture: str) -> str:
    """Change `template` to take its code from a bucket, and return it as text."""
    template["Parameters"]["ArtifactBucket"] = BUCKET_PARAMETER
    parameter = template["Parameters"]["Architecture"]
    parameter.update(
        Default=architecture,
        AllowedValues=[architecture],
        ConstraintDescription=f"must be {architecture}, which these functions are built for",
    )
    parameter.pop("AllowedPattern", None)
    for resource in with_code(template):
        location = {"Bucket": {"Ref": "ArtifactBucket"}, "Key": keys[zip_name(resource)]}
        resource["Properties"][CODE_PROPERTY[resource["Type"]]] = location
        if kept := {key: value for key, value in resource.pop("Metadata", {}).items() if key not in BUILD_METADATA}:
            resource["Metadata"] = kept
    text = json.dumps(template, separators=(",", ":"))
    if len(text) > TEMPLATE_LIMIT:
        raise InstallError(
            f"the template takes {len(text):,} bytes as JSON, and CloudFormation allows {TEMPLATE_LIMIT:,}; shorten it"
        )
    return text


def package(arguments: argparse.Namespace) -> None:
    template = read_template(arguments.template)
    zips = find_contents(template, arguments.functions, arguments.layer)
    check_architecture(zips, arguments.architecture)
    check_sizes(template, zips)
    arguments.directory.mkdir(parents=True, exist_ok=True)
    # A refusal or a full disk leaves the directory's earlier files as they were.
    with tempfile.TemporaryDirectory(dir=arguments.directory) as temporary:
        draft = Path(temporary)

        def pack(name: str) -> dict[str, str]:
            write_zip(draft / name, zips[name], arguments.compression)
            digest = sha256_of(draft / name)
            return {"name": name, "sha256": digest, "key": f"{digest}.zip"}

        with ThreadPoolExecutor() as pool:
            files = list(pool.map(pack, zips))
        keys = {file["name"]: file["key"] for file in files}
        (draft / "template.json").write_text(packaged_template(template, keys, arguments.architecture))
        manifest = {"version": arguments.version, "architecture": arguments.architecture, "files": files}
        (draft / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
        for name in [*zips, "template.json", "manifest.json"]:
            (draft / name).replace(arguments.directory / name)


def copy_stack(source: Path, target: Path) -> Json:
    """Copy what `package` wrote and nothing else, check it, and return its manifest."""
    try:
        manifest: Json = json.loads((source / "manifest.json").read_text())
        digests = {file["name"]: file["sha256"] for file in manifest["files"]}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InstallError(f"{source} has no readable manifest.json, which `make stack` writes: {error}") from error
    target.mkdir()
    for name in [*digests, "template.json", "manifest.json"]:
        shutil.copyfile(source / name, target / name)
    if changed := [name for name, digest in digests.items() if sha256_of(target / name) != digest]:
        raise InstallError(f"{source}/{changed[0]} does not match manifest.json; run `make stack` again")
    return manifest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--template", type=Path, required=True)
    parser.add_argument("--functions", type=Path, required=True, help="holds coracle-NAME or coracle-NAME/bootstrap")
    parser.add_argument("--layer", type=Path, required=True, help="holds bin/, with the renderers in it")
    parser.add_argument("--architecture", choices=LAMBDA_MACHINES, required=True)
    parser.add_argument("--version", required=True)
    parser.add_argument("--compression", type=int, choices=range(10), default=9)
    parser.add_argument("directory", type=Path)
    try:
        package(parser.parse_args())
    except (InstallError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
