"""kjit as it is delivered: by `make install`, as a package, and from a fresh clone."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, DEVICE, ROOT, sanitizers
from installing import ENV, make, require, run

pytestmark = pytest.mark.skipif(
    bool(sanitizers()), reason="a sanitizer's build is not for installing"
)


def check_works(prefix, folder, pkg_config_env, library_path=""):
    """Runs the main job, and the embedding example as C and as C++. Returns the daemon's info."""
    require("cc", "c++", "pkg-config")
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "kjit", env=pkg_config_env))
    example = shutil.copy(prefix / "share/doc/kjit/docs/examples/embed.c", folder)
    env = {"KJIT_SOCKET": str(folder / "s"), "XDG_CACHE_HOME": str(folder), "CUDA_HOME": ""}
    env["LD_LIBRARY_PATH"] = f"{library_path}:{ENV.get('LD_LIBRARY_PATH', '')}".strip(":")
    command = [prefix / "bin/kjitd", "--device", DEVICE]
    with subprocess.Popen(command, env={**ENV, **env}, cwd=folder) as daemon:
        try:
            kjit = prefix / "bin/kjit"
            info = json.loads(run(kjit, "wait", "--timeout", "120", env=env))
            reply = run(kjit, "run", "dot", "a=1,2,3", "b=4,5,6", env=env, cwd=folder)
            assert json.loads(reply)["outputs"]["result"]["data"] == [32]
            for compiler in ["cc", "-std=c11"], ["c++", "-xc++"]:
                run(*compiler, "-Wall", "-Wextra", "-Werror", example, *flags, cwd=folder)
                assert run(folder / "a.out", env=env) == "2.5 5 7.5 10\n"
        finally:
            daemon.terminate()
    assert daemon.returncode == 0
    return info


def check_prefix_works(prefix, folder):
    return check_works(prefix, folder, {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")})


def test_installed_under_a_prefix(prefix, tmp_path):
    check_prefix_works(prefix, tmp_path)
    assert "[libkjit.so.0]" in run("readelf", "--dynamic", tmp_path / "a.out")


def test_from_the_package(tmp_path):
    require("dpkg-deb", "dpkg-shlibdeps")
    if not Path("/usr/include/uv.h").exists():
        pytest.skip("needs the libraries' own packages")
    package, root = tmp_path / "kjit.deb", tmp_path / "root"
    make("deb", f"DEB={package}")
    depends = run("dpkg-deb", "--field", package, "Depends")
    assert "libuv1" in depends and "libcjson1" in depends
    run("dpkg-deb", "--extract", package, root)
    [pc_file] = root.glob("usr/lib/*/pkgconfig/kjit.pc")
    env = {"PKG_CONFIG_PATH": str(pc_file.parent), "PKG_CONFIG_SYSROOT_DIR": str(root)}
    check_works(root / "usr", tmp_path, env, pc_file.parent.parent)


def install_from_a_clone(folder, *variables):
    require("git", "make")
    if os.environ.get("PREBUILT") or not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout, and all that building needs")
    clone, prefix = folder / "clone", folder / "prefix"
    run("git", "clone", ROOT.as_uri(), clone)
    folders = ["BUILD=build", "TOOLS=build/tools", f"PREFIX={prefix}"]
    run("make", "-C", clone, "install", "CFLAGS=-O0", *folders, *variables)
    shutil.rmtree(clone)
    return Path(check_prefix_works(prefix, folder)["compiler"]["library"])


def test_from_a_clone(daemon, tmp_path):
    library = Path(daemon.call("info")["compiler"]["library"])
    toolkit = f"CUDA_HOME={library.parent.parent}"
    assert install_from_a_clone(tmp_path, "SETUP=0", "FETCH_CUDA=", toolkit) == library


@pytest.mark.skipif(not os.environ.get("KJIT_TEST_FULL"), reason="downloads; set KJIT_TEST_FULL=1")
@pytest.mark.parametrize("cuda", [12, 13])
def test_fetched_nvrtc_is_installed_too(cuda, tmp_path):
    library = install_from_a_clone(tmp_path, "SETUP=1", f"FETCH_CUDA={cuda}")
    assert library == tmp_path / f"prefix/lib/kjit/cuda/lib/libnvrtc.so.{cuda}"


def test_staging_and_uninstalling(tmp_path):
    def files():
        return [path for path in tmp_path.rglob("*") if path.is_symlink() or path.is_file()]

    where, config = [f"DESTDIR={tmp_path}", "PREFIX=/usr"], tmp_path / "etc/kjit/config.json"
    make("install", *where)
    assert config in files()
    assert not [path for path in files() if bytes(tmp_path) in path.read_bytes()]
    make("uninstall", *where)
    assert files() == []

    config.parent.mkdir()
    config.write_text("{}")
    make("install", *where)
    make("uninstall", *where)
    assert files() == [config] and config.read_text() == "{}"


@pytest.mark.parametrize(
    ("page", "facts"),
    [
        ("man1/kjit.1", ["kjit buffer accept [OPTION...] NAME", "--prometheus", "'blur<T,5>'"]),
        ("man1/kjitd.1", ["--check-config", '"warm_recent"']),
        ("man3/libkjit.3", ["kjit_connect(", r'"%g %g %g %g\n"']),
    ],
)
def test_man_pages(prefix, page, facts):
    require("groff")
    command = ["groff", "-man", "-ww", "-Tutf8", "-P-cbou", prefix / "share/man" / page]
    shown = subprocess.run(command, capture_output=True, text=True)
    assert shown.stderr == ""
    assert [fact for fact in facts if fact not in re.sub(" +", " ", shown.stdout)] == []


COMPLETERS = {
    "bash": (
        "bash-completion/completions/kjit",
        'source "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _kjit "$1"; echo "${COMPREPLY[@]}"',
    ),
    "zsh": (
        "zsh/site-functions/_kjit",
        'setopt extendedglob; words=("$@") CURRENT=$# PREFIX=$@[-1]; '
        "_describe() { echo ${(M)${${(P)2}%%:*}:#$PREFIX*} }; complete() { source $1 }; complete $0",
    ),
}


@pytest.mark.parametrize("shell", COMPLETERS)
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("kjit c", {"cache", "compile"}),
        ("kjit cache ", {"clear", "explain", "list"}),
        ("kjit buffer create --r", {"--readonly"}),
        ("kjit run dot a=1, --ti", {"--time"}),
        ("kjit run ", set()),
        ("kjitd --ch", {"--check-config"}),
    ],
)
def test_completion(prefix, shell, line, expected):
    require(shell)
    file, script = COMPLETERS[shell]
    env = {"PATH": f"{BUILD}:{ENV['PATH']}"}
    offered = run(shell, "-c", script, prefix / "share" / file, *line.split(" "), env=env)
    assert set(offered.split()) == expected
