import pytest

from xsimgcl_tf import InputError
from xsimgcl_tf.training import memory


@pytest.fixture
def cgroup_root(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIPS", tmp_path / "memberships")
    return tmp_path


@pytest.mark.parametrize(
    ("membership", "path"),
    [("0::/jobs/7/step", "jobs/7/memory.max"), ("4:memory:/jobs/7", "memory/jobs/memory.limit_in_bytes")],
)
def test_limit_of_an_ancestor_cgroup_applies(cgroup_root, membership, path):
    (cgroup_root / "memberships").write_text(f"3:cpu:/other\n{membership}\n")
    (cgroup_root / "memory.max").write_text("max\n")
    assert memory.get_available_bytes() > 2**20
    (cgroup_root / path).parent.mkdir(parents=True)
    (cgroup_root / path).write_text(f"{2**20}\n")
    assert memory.get_available_bytes() == 0


def test_slurm_limit_applies(cgroup_root, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1")
    assert memory.get_available_bytes() == 0


def test_job_that_cannot_fit_is_refused_before_anything_is_written(run_small_job, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 2**27)
    with pytest.raises(InputError, match=r"needs about 0\.\d GB of memory, and 0\.1 GB is available"):
        run_small_job(tmp_path / "run")
    assert not (tmp_path / "run").exists()
