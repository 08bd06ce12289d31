"""A node's checkout has what `git checkout` gives, from nothing but what the driver has sent."""

import os
import pickle
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from orchestrator.environments import checkout, packer
from orchestrator.environments.git import GitFailed
from orchestrator.environments.repository import Repository
from orchestrator.errors import BadInput
from tests.environments.kit import Repo

needs_lfs = pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")


@pytest.fixture(autouse=True)
def own_settings(tmp_path, monkeypatch):
    (tmp_path / "gitconfig").write_text(
        '[protocol "file"]\nallow = always\n[uploadpack]\nallowFilter = true\n'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


def on_a_node(repo, *names):
    """Check the revisions out while the user's repository is out of sight."""
    repository = Repository(repo.path)
    revisions = [repository.revision(name) for name in names]
    packs = pickle.loads(pickle.dumps(repository.packs(revisions)))
    hidden = repo.path.rename(repo.path.with_name("hidden"))
    try:
        store, *folders = (Path(tempfile.mkdtemp(dir=repo.path.parent)) for _ in range(len(names) + 1))
        checkout.unpack(packs, store)
        for revision, folder in zip(revisions, folders, strict=True):
            checkout.check_out(packs.trees[revision.commit], packs.contents, store, folder)
    finally:
        hidden.rename(repo.path)
    return folders


def files(folder):
    return {
        str(path.relative_to(folder)): (
            os.readlink(path) if path.is_symlink() else (path.read_bytes(), os.access(path, os.X_OK))
        )
        for path in folder.rglob("*")
        if ".git" not in path.relative_to(folder).parts and (path.is_symlink() or path.is_file())
    }


def assert_as_git_gives(repo, *names):
    commits = [repo.git("rev-parse", name) for name in names]
    *folders, working = on_a_node(repo, *commits, ".")
    assert files(working) == files(repo.path)
    for commit, folder in zip(commits, folders, strict=True):
        repo.git("checkout", "--force", commit)
        repo.git("submodule", "update", "--init", "--recursive", "--force")
        repo.git("clean", "-ffd")
        assert files(folder) == files(repo.path)
        for question in (["describe", "--tags", "--always", "--dirty"], ["rev-list", "--count", "HEAD"]):
            assert Repo(folder).git(*question) == repo.git(*question)


def follow_advice(repo, cause, *names):
    with pytest.raises(BadInput, match=cause) as refusal:
        on_a_node(repo, *names)
    subprocess.run(re.search("`(.*?)`", str(refusal.value))[1], shell=True, check=True, capture_output=True)


def cloned(repo, *options):
    repo.git("clone", *options, repo.path.as_uri(), "../clone")
    return Repo(repo.path.with_name("clone"))


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_modes_links_line_endings_and_tags(algorithm, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("GIT_DEFAULT_HASH", algorithm)
        repo = Repo(tmp_path / "repo")
    repo.commit("Zero", {"a.txt": "0\n"})
    repo.git("tag", "-am", "One", "v1")
    repo.git("tag", "-am", "Of a tag", "v1-again", "v1")
    repo.git("tag", "-d", "v1")
    repo.write({"run": "x\n", "é \n.id": "$Id$\n", "b.own": "b\n", "c.users": "c\n"})
    (repo.path / "run").chmod(0o755)
    (repo.path / "link").symlink_to("a.txt")
    repo.git("add", ".")
    repo.commit("One", {".gitattributes": "*.id ident\n"})
    repo.commit("Two", {"a.txt": "2\n"})
    repo.git("tag", "light")
    repo.write({".git/info/attributes": "*.own -text\n", "../attributes": "*.users eol=lf\n"})
    repo.git("config", "core.attributesFile", str(tmp_path / "attributes"))
    repo.git("config", "core.autocrlf", "true")
    repo.git("rm", "-rf", ".")
    repo.git("reset", "--hard")
    assert (repo.path / "a.txt").read_bytes() == b"2\r\n"
    assert Repo(on_a_node(repo, ".")[0]).git("describe", "--tags", "--dirty") == "light"
    assert_as_git_gives(repo, "HEAD~1", "HEAD")


def test_a_filter_follows_each_commits_attributes_and_may_not_fail(repo):
    repo.git("config", "filter.turn.clean", "sh turn.sh")
    repo.git("config", "filter.turn.smudge", "sh turn.sh")
    repo.commit("One", {"turn.sh": "tr a-z n-za-m", ".gitattributes": "a filter=turn", "a": "one"})
    repo.commit("Two", {".gitattributes": "b filter=turn", "a": "plain", "b": "two"})
    repo.write({"b": "edited"})
    old, new, working = on_a_node(repo, "HEAD~1", "HEAD", ".")
    found = [(old / "a"), (new / "a"), (new / "b"), (working / "b")]
    assert [file.read_text() for file in found] == ["one", "plain", "two", "edited"]
    repo.git("config", "filter.turn.smudge", "false")
    with pytest.raises(BadInput, match="the filter turn fails"):
        on_a_node(repo, "HEAD")


def with_lfs(repo):
    repo.git("lfs", "install")
    repo.commit(
        "One", {".gitattributes": "*.bin filter=lfs -text", "data/a.bin": "one" * 999, "none.bin": ""}
    )
    repo.commit("Two", {"data/a.bin": "two" * 999})


@needs_lfs
def test_lfs_data_is_checked_out_or_asked_for(repo):
    with_lfs(repo)
    clone = cloned(repo)
    follow_advice(clone, "data/a.bin is in Git LFS", "HEAD~1", "HEAD")
    clone.write({"data/a.bin": "edited"})
    assert_as_git_gives(clone, "HEAD~1", "HEAD")


@needs_lfs
def test_no_checkout_has_a_pointer(repo, monkeypatch):
    with_lfs(repo)
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    clone = cloned(repo)
    clone.git("config", "lfs.fetchexclude", "other, data")
    assert [list((folder / "data").iterdir()) for folder in on_a_node(clone, "HEAD", ".")] == [[], []]
    clone.git("config", "--unset", "lfs.fetchexclude")
    follow_advice(clone, "Git LFS", ".")
    assert (on_a_node(clone, ".")[0] / "data/a.bin").read_text() == "two" * 999


@needs_lfs
def test_lfs_data_that_is_too_large_to_send_is_read_in_place(repo, tmp_path, monkeypatch):
    with_lfs(repo)
    monkeypatch.setattr(packer, "MOST_SENT", 100)
    with pytest.raises(GitFailed, match="too large to send"):
        on_a_node(repo, "HEAD")
    (repo.path / ".git/lfs").rename(tmp_path / "shared")
    repo.git("config", "lfs.storage", str(tmp_path / "shared"))
    assert (on_a_node(repo, "HEAD~1")[0] / "data/a.bin").read_text() == "one" * 999


def with_submodules(repo):
    deep, lib = Repo(repo.path.with_name("deep")), Repo(repo.path.with_name("lib"))
    deep.commit("One", {"value": "1"})
    deep.git("tag", "v3")
    lib.git("submodule", "add", deep.path.as_uri(), "deep")
    lib.commit("One", {"value": "1"})
    repo.git("submodule", "add", lib.path.as_uri(), "lib")
    repo.git("submodule", "update", "--init", "--recursive")
    repo.commit("One", {"top": "1"})
    return lib


def test_edits_in_nested_submodules_are_the_working_trees(repo):
    with_submodules(repo)
    clean = Repository(repo.path).revision(".")
    repo.write({"lib/deep/value": "edited", "lib/new": "new"})
    before = repo.contents()
    assert Repository(repo.path).revision(".") != clean
    assert Repo(on_a_node(repo, ".")[0] / "lib/deep").git("describe", "--tags", "--dirty") == "v3-dirty"
    assert repo.contents() == before
    assert {file.name for file in Repository(repo.path).files_in("lib")} == {".gitmodules", "new", "value"}
    (repo.path / "lib/new").unlink()
    assert_as_git_gives(repo, "HEAD")


def test_a_submodule_that_was_moved_and_then_removed(repo):
    with_submodules(repo)
    repo.git("mv", "lib", "moved")
    repo.git("commit", "-m", "Move")
    assert (on_a_node(repo, "HEAD~1")[0] / "lib/value").exists()
    repo.git("rm", "-f", "moved", ".gitmodules")
    repo.git("commit", "-m", "Remove")
    first, second, third = map(files, on_a_node(repo, "HEAD~2", "HEAD~1", "HEAD"))
    assert ("lib/deep/value" in first, "moved/deep/value" in second, list(third)) == (True, True, ["top"])


def test_a_submodule_that_cannot_be_had_is_asked_for(repo):
    lib = with_submodules(repo)
    clone = cloned(repo)
    clone.git("config", "submodule.lib.update", "none")
    assert not list((on_a_node(clone, ".")[0] / "lib").iterdir())
    clone.git("config", "--unset", "submodule.lib.update")
    follow_advice(clone, "never cloned", "HEAD")
    lib.commit("Two", {"value": "2"})
    repo.git("submodule", "update", "--remote")
    repo.git("commit", "-am", "Two")
    clone.git("fetch", "--no-recurse-submodules")
    follow_advice(clone, "which its clone lacks", "origin/main")
    assert_as_git_gives(clone, "HEAD", "origin/main")


@needs_lfs
def test_a_linked_worktree_has_the_main_ones_submodules_and_lfs_data(repo):
    with_submodules(repo)
    with_lfs(repo)
    repo.git("worktree", "add", "../linked", "HEAD~1")
    assert files(on_a_node(Repo(repo.path.with_name("linked")), "main")[0]) == files(repo.path)


@pytest.mark.parametrize(
    "options",
    ["--sparse", "--filter=blob:none", "--filter=tree:0", "--sparse --filter=blob:none", "--depth=2"],
)
def test_clones_that_lack_something(options, repo):
    for number in "123":
        repo.commit(number, {name: name + number for name in ("top", "in/a", "in/deep/b", "out/c")})
    clone = cloned(repo, *options.split())
    if "sparse" in options:
        clone.git("sparse-checkout", "set", "--sparse-index", "in")
    clone.write({"in/a": "edited"})
    settings = (clone.path / ".git/config").read_text()
    assert_as_git_gives(clone, "HEAD~1", "HEAD")
    assert (clone.path / ".git/config").read_text() == settings
    if options == "--sparse --filter=blob:none":
        assert clone.git("rev-list", "--objects", "--missing=print", "-1", "HEAD").count("?") == 1


def test_a_partial_clone_that_cannot_fetch_says_so(repo):
    repo.commit("One", {"a": "1"})
    repo.commit("Two", {"a": "2"})
    clone = cloned(repo, "--filter=blob:none")
    away = repo.path.rename(repo.path.with_name("away"))
    with pytest.raises(BadInput, match="partial clone") as refusal:
        on_a_node(clone, "HEAD~1")
    away.rename(repo.path)
    subprocess.run(re.search("`(.*?)`", str(refusal.value))[1], shell=True, check=True)
    repo.path.rename(away)
    assert (on_a_node(clone, "HEAD~1")[0] / "a").read_text() == "1"


def test_a_shallow_clone_is_named_where_it_cuts_a_range(repo):
    repo.commit("One", {"a": "1"})
    repo.git("tag", "v1")
    repo.git("checkout", "-b", "side")
    repo.commit("Two", {"a": "2"})
    repo.commit("Three", {"a": "3"})
    repo.git("checkout", "main")
    repo.git("merge", "--no-ff", "side")
    clone = cloned(repo, "--depth=1")
    clone.git("fetch", "--depth=1", "origin", "tag", "v1")
    repository = Repository(clone.path)
    ends = repository.revision("v1"), repository.revision("HEAD")
    with pytest.raises(BadInput, match="the clone is shallow"):
        repository.between(*ends)
    clone.git("fetch", "--depth=2")
    assert len(repository.between(*ends)) == 3
    with pytest.raises(BadInput, match="--unshallow"):
        repository.check_whole(*ends)
    follow_advice(clone, "shallow", "HEAD^2~1")
    repository.check_whole(*ends)
