"""The Debian package, short of installing it; test_vm.py does that."""

import json
import shutil
from pathlib import Path

import pytest

from harness import SOURCE, run, succeed
from live import privileged
from package import field

pytestmark = pytest.mark.vm


@pytest.fixture(scope="module")
def root(package: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("root")
    succeed("dpkg-deb", "--raw-extract", package, folder)
    return folder


def test_it_has_the_programs_version(package: Path, root: Path) -> None:
    for program in ("pmud", "pmuctl"):
        said = succeed(root / "usr/bin" / program, "--version").stdout
        assert said == f"{program} {field(package, 'Version')}\n", "see contrib/debian/changelog"


def test_it_holds_what_an_operator_needs(package: Path, root: Path) -> None:
    for name in (
        "usr/lib/sysusers.d/pmud.conf",
        "usr/share/bash-completion/completions/pmuctl",
        "usr/share/bash-completion/completions/pmud",
        "usr/share/zsh/vendor-completions/_pmuctl",
        "usr/share/man/man1/pmuctl.1.gz",
        "usr/share/man/man5/pmud.conf.5.gz",
        "usr/share/man/man8/pmud.8.gz",
        "usr/share/doc/pmud/docs/pmuctl.md",
    ):
        assert (root / name).is_file()
    assert (root / "DEBIAN/conffiles").read_text() == "/etc/pmud/pmud.conf\n"
    assert {"libpfm4", "libmicrohttpd12"} <= set(field(package, "Depends").split(", "))


def test_it_enables_the_daemon_but_not_the_push(root: Path) -> None:
    units = {path.name for path in root.glob("**/systemd/system/*")}
    assert units == {"pmud.service", "pmud-push.service", "pmud-push.timer"}
    # An upgrade enables again only what was enabled when the package was removed.
    script = (root / "DEBIAN/postinst").read_text()
    assert "debian-installed 'pmud-push.timer'" in script
    assert "debian-installed 'pmud.service'" not in script


def test_lintian_finds_nothing(package: Path) -> None:
    if not shutil.which("lintian"):
        pytest.skip("needs lintian")
    result = run("lintian", "--fail-on", "error,warning", package)
    assert result.returncode == 0, result.stdout


@privileged
def test_its_programs_profile_without_the_sources(root: Path, tmp_path: Path) -> None:
    succeed("cc", "-O2", "-o", tmp_path / "split", SOURCE / "tests/programs/split.c")
    pmuctl = (root / "usr/bin/pmuctl", "--store", "pmud.db")
    succeed(*pmuctl, "record", "--", "./split", 1, cwd=tmp_path)
    answer = json.loads(
        succeed(*pmuctl, "--json", "query", "--symbol", "sixty", cwd=tmp_path).stdout
    )
    assert answer["callers"][0]["symbol"] == "inner"
