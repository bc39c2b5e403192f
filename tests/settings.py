"""The real settings, on a data folder that lasts as long as the test process."""

import atexit
import os
import shutil
import tempfile

os.environ["REWARDLAB_DATA"] = tempfile.mkdtemp(prefix="rewardlab-tests-")
atexit.register(shutil.rmtree, os.environ["REWARDLAB_DATA"], ignore_errors=True)

from webapp.settings import *  # noqa: E402, F403
from webapp.settings import DATA, DATABASES  # noqa: E402

if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    DATABASES["default"]["TEST"] = {"NAME": str(DATA / "test.sqlite3")}  # threads must share it

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
RETRY_WAIT_SECONDS = 0.001
WHITENOISE_AUTOREFRESH = True  # or every test client would list all static files first
