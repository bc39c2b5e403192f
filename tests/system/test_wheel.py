import json
import subprocess
import sys

from tests.installation import Installation
from tests.samples import ROOT, wait_for, write_files, write_folder

TRAINER = """
import environments.mine, rewardlab
sums = rewardlab.load("environments/pulled")
print(len(sums.tasks), sums.score([{"task": "1", "completion": "A: 2"}])[0]["reward"])
"""


def test_the_wheel_works_in_a_clean_environment_from_an_empty_folder(tmp_path):
    def run(*command):
        subprocess.run([sys.executable, "-m", *map(str, command)], check=True, cwd=tmp_path)

    run("build", "--installer", "uv", "--outdir", tmp_path / "dist", ROOT)
    run("venv", "--without-pip", tmp_path / "clean")
    [wheel] = (tmp_path / "dist").glob("*.whl")
    run(
        "uv",
        "pip",
        "install",
        "-q",
        "--python",
        tmp_path / "clean",
        "-c",
        ROOT / "constraints.txt",
        wheel,
    )
    (empty := tmp_path / "empty").mkdir()
    with Installation(empty, [tmp_path / "clean/bin/rewardlab"]) as installation:
        (empty / "rewards.py").write_text("raise SystemExit('a trainer project has such a file')")
        del installation.variables["REWARDLAB_EXAMPLES"]
        installation.serve()
        installation.api("runs/3/cancel/", {})  # the slow example, which a browser test plays
        wait_for(
            lambda: [installation.api(f"runs/{n}/")["scored"] for n in (1, 2, 4)] == [128, 128, 33]
        )
        pages = ["/sign-in/", "/api/v1/", "/static/style.css", "/static/plotly/plotly.min.js"]
        assert [installation.fetch(page)[0] for page in pages] == [200] * 4
        done = installation.call(
            "run", write_folder(empty / "sums"), "--policy", "reference", "--json"
        )
        assert json.loads(done.stdout)["scored"] == 3

        shadowing = {"PYTHONPATH": str(empty), "REWARDLAB_TOKEN": installation.token}
        write_files(empty, {"environments/mine.py": "", "train.py": TRAINER})
        where = ("--url", installation.url, "--environment", "Sums")
        done = installation.call("pull", "environments/pulled", *where, **shadowing)
        assert done.returncode == 0, done.stderr
        python = [tmp_path / "clean/bin/python", "train.py"]
        variables = installation.variables | shadowing
        assert subprocess.check_output(python, cwd=empty, env=variables, text=True) == "3 1.1\n"
