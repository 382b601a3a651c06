"""The Rust client's examples do what their headers say."""

import subprocess

import pytest

from harness import ROOT
from processes import run

VALUES = [str(number) for number in range(100)]


@pytest.fixture
def example(cluster, observer, name):
    """Runs an example on a topic that holds `VALUES`, and returns each line as (reader, value)."""

    def run_example(example):
        arguments = ["--profile", "test", "--manifest-path", ROOT / "Cargo.toml", "--example", example]
        subprocess.run(["cargo", "build", *arguments], cwd=ROOT, check=True)
        observer.create(name)
        observer.write(name, VALUES)
        lines = run("cargo", "run", *arguments, "--", cluster.bootstrap, name).splitlines()
        return sorted((line.split()[0], line.split()[-1]) for line in lines)

    return run_example


def test_one_group_shares_the_work(example):
    assert sorted(value for _, value in example("share_the_work")) == sorted(VALUES)


def test_several_groups_each_read_everything(example):
    groups = ["audit", "billing", "shipping"]
    assert example("read_everything") == sorted((group, value) for group in groups for value in VALUES)
