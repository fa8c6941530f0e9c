"""Renders the Helm chart, with no cluster."""

import json
import os
import subprocess

import yaml
from locations import ROOT

CHART = ROOT / "docker" / "helm" / "telemat"
IMAGE = {"image": {"repository": "example.test/telemat"}}
ANONYMOUS = IMAGE | {"auth": {"allowAnonymous": True}}


def helm(*arguments, values):
    return subprocess.run(
        ["helm", *arguments, CHART, "--namespace", "maths", "--values", "-"],
        env=os.environ | {"KUBECONFIG": os.devnull},
        input=json.dumps(values),
        capture_output=True,
        text=True,
    )


def render(values, release="telemat"):
    """The objects, by kind."""
    done = helm("template", release, values=values)
    assert done.returncode == 0, done.stderr
    objects = [found for found in yaml.safe_load_all(done.stdout) if found]
    by_kind = {found["kind"]: found for found in objects}
    assert len(by_kind) == len(objects)
    return by_kind


class Pod:
    def __init__(self, values):
        self.spec = render(values)["StatefulSet"]["spec"]["template"]["spec"]
        (self.container,) = self.spec["containers"]
        self.variables = {entry["name"]: entry["value"] for entry in self.container["env"]}
        self.volumes = {volume["name"]: volume for volume in self.spec["volumes"]}
        self.mounts = {
            entry["name"]: entry["mountPath"] for entry in self.container["volumeMounts"]
        }
