"""What `result --delete` may destroy, and what a replaced file keeps."""

import errno
import os
import re
import shutil
import stat
import struct

import numpy as np
import pytest

NOBODY = 65534
ACL = "system.posix_acl_access"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it needs a second account")


def filled(name, value, size=3):
    return (name, "ConstantOfShape", [], {"shape": [size], "value": value, "dtype": "float32"})


def submit(cli, *flags, size=3):
    graph = cli.graph(filled("a", 1, size), filled("b", 2, size), outputs=["a", "b"])
    return cli("submit", graph, *flags).stdout.strip()


def listed(cli, id):
    return next((job for job in cli.json("jobs", "--all")["jobs"] if job["id"] == id), None)


def assert_unfetched(cli, id):
    assert [output["value"][0] for output in cli.json("result", id)["outputs"]] == [1, 2]
    assert listed(cli, id)["expire_time"] is None


def save_ones(cli, **options):
    cli("run", cli.graph(filled("y", 1)), "--output-dir", ".", "--trace", "trace.json", **options)
    assert np.load(cli.folder / "y.npy").tolist() == [1, 1, 1]


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def let_read(path, attribute, uid):
    """Sets an ACL by which the owner and `uid` can read, and the group cannot."""
    anyone = 0xFFFFFFFF
    entries = [(1, 7, anyone), (2, 4, uid), (4, 0, anyone), (16, 4, anyone), (32, 0, anyone)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(path, attribute, acl)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        pytest.skip("this file system has no ACLs")
    return acl


def test_a_result_that_is_only_printed_is_neither_deleted_nor_counted_as_fetched(cli):
    id = submit(cli)
    for flags in ([], ["--json"], ["--trace", "trace.json"]):
        assert "--output-dir" in cli("result", id, "--delete", *flags, status=2).stderr
    assert_unfetched(cli, id)
    assert re.search(f"{id} .*kept until fetched", cli("jobs", "--all").stdout)
    cli("result", id, "--output-dir", "out")
    assert re.search(f"{id} .*expires in", cli("jobs", "--all").stdout)


@pytest.mark.parametrize("sink", ["/dev/full", "/dev/null"])
def test_an_output_that_reaches_no_disk_keeps_the_result(cli, sink):
    id = submit(cli)
    (cli.folder / "b.npy").symlink_to(sink)
    assert "not deleted" in cli.error("result", id, "--output-dir", ".", "--delete")
    assert_unfetched(cli, id)


def test_a_write_that_stops_halfway_keeps_the_result_and_the_old_file(cli):
    id = submit(cli, size=1000)
    (cli.folder / "out").mkdir()
    (cli.folder / "out/a.npy").write_text("old")
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 2; exec "$@"', "sh"]
    assert "a.npy" in cli.error("result", id, "--output-dir", "out", "--delete", prefix=limited)
    assert [(it.name, it.read_text()) for it in (cli.folder / "out").iterdir()] == [
        ("a.npy", "old")
    ]
    assert_unfetched(cli, id)


@pytest.mark.parametrize("trace", [[], ["--trace", "/dev/full"], ["--trace", "a.npy"]])
def test_a_trace_that_is_not_saved_keeps_the_result(cli, trace):
    id = submit(cli, "--trace")
    assert "--trace" in cli.error("result", id, "--output-dir", ".", "--delete", *trace)
    assert np.load(cli.folder / "a.npy").tolist() == [1, 1, 1]
    assert_unfetched(cli, id)


def test_outputs_whose_names_lead_to_one_file_are_both_saved_before_the_deletion(cli):
    id = submit(cli, "--trace")
    (cli.folder / "b.npy").symlink_to("a.npy")
    saved = cli.json("result", id, "--output-dir", ".", "--trace", "trace.json", "--delete")
    assert [np.load(cli.folder / it["file"])[0] for it in saved["outputs"]] == [1, 2]
    assert cli.json("result", id, status=1)["error"]["reason"] == "JOB_NOT_FOUND"


@pytest.mark.release_only
@pytest.mark.skipif(not shutil.which("strace"), reason="it needs strace")
def test_files_and_new_folders_are_synced_before_the_deletion(cli):
    id = submit(cli)
    log = cli.folder / "calls"
    watch = ["strace", "-f", "-y", "-s", 999, "-o", log, "-e", "trace=fsync,sendmsg"]
    cli("result", id, "--output-dir", "new/out", "--delete", prefix=watch)
    before, deletion, _ = log.read_text().partition("DeleteJob")
    assert deletion
    synced = re.findall(r"fsync\(\d+<(.*?)>", before)
    assert sum(path.startswith(f"{cli.folder}/new/out/") for path in synced) == 2
    assert {str(cli.folder / name) for name in ("", "new", "new/out")} <= set(synced)


@pytest.mark.parametrize(("mode", "umask"), [(0o600, 0), (0o664, 0o77), (0o640, 0o22)])
def test_replaced_files_keep_their_mode(cli, mode, umask):
    files = [cli.folder / "y.npy", cli.folder / "trace.json"]
    save_ones(cli, umask=umask)
    for file in files:
        assert mode_of(file) == 0o666 & ~umask
        file.chmod(mode)
    save_ones(cli, umask=umask)
    assert [mode_of(file) for file in files] == [mode, mode]


def test_a_replaced_file_keeps_its_acl_and_gains_none_from_its_folder(cli):
    file = cli.folder / "y.npy"
    file.touch()
    acl = let_read(file, ACL, NOBODY)
    save_ones(cli)
    assert os.getxattr(file, ACL) == acl
    os.removexattr(file, ACL)
    file.chmod(0o640)
    let_read(cli.folder, "system.posix_acl_default", NOBODY)
    save_ones(cli)
    assert (ACL in os.listxattr(file), mode_of(file)) == (False, 0o640)


@as_root
def test_the_owner_and_group_are_kept_or_else_the_groups_rights_go(cli):
    file = cli.folder / "y.npy"
    file.touch()
    file.chmod(0o640)
    os.chown(file, NOBODY, NOBODY)
    save_ones(cli)
    assert (file.stat().st_uid, file.stat().st_gid, mode_of(file)) == (NOBODY, NOBODY, 0o640)
    save_ones(cli, prefix=["setpriv", "--bounding-set=-chown", "--inh-caps=-chown"])
    assert (file.stat().st_uid, file.stat().st_gid, mode_of(file)) == (0, 0, 0o600)


def test_a_link_stays_and_its_target_is_made_or_replaced(cli):
    (cli.folder / "far").mkdir()
    link, target = cli.folder / "y.npy", cli.folder / "far/kept.npy"
    link.symlink_to("far/kept.npy")
    save_ones(cli)
    target.write_text("old")
    target.chmod(0o600)
    save_ones(cli)
    assert (link.is_symlink(), mode_of(target)) == (True, 0o600)


@as_root
def test_another_users_link_cannot_aim_at_our_file(cli):
    link, ours = cli.folder / "y.npy", cli.folder / "ours.npy"
    ours.write_text("ours")
    link.symlink_to(ours)
    os.lchown(link, NOBODY, NOBODY)
    assert "another user's" in cli.error("run", cli.graph(filled("y", 1)), "--output-dir", ".")
    assert ours.read_text() == "ours"


def test_access_files_start_private_and_then_keep_what_the_admin_set(cli):
    folder = cli.folder / "new/access"
    cli("access", "add", "ann", "--access-dir", f"{folder}/", umask=0)
    assert mode_of(folder) == 0o700
    assert [mode_of(it) for it in (cli.folder / "ann.json", *folder.iterdir())] == [0o600] * 4
    (folder / "users").chmod(0o660)
    cli("access", "remove", "ann", "--access-dir", folder, "--address", "unix:no-server")
    assert mode_of(folder / "users") == 0o660
    (cli.folder / "bo.json").symlink_to("elsewhere")
    assert "exists" in cli.error("access", "add", "bo", "--access-dir", folder)
    assert cli.json("access", "list", "--access-dir", folder) == {"users": []}
