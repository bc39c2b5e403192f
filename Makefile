PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python .venv --constraint constraints.txt

.PHONY: run test quick check browser sandbox constraints

run: .venv/app sandbox
	@exec $(BIN)/rewardlab up $(ARGS)

test: .venv/dev .venv/harbor .venv/openenv .venv/oidc browser sandbox
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

# The tests that need no browser, sandbox, server or public data, less a few slow ones.
quick: .venv/dev
	$(BIN)/pytest --quiet --numprocesses auto --dist loadfile -m "not needs_service and not slow" $(ARGS)

# The checks load the settings, so they get a data folder of their own.
check: export REWARDLAB_DATA := .venv/check-data
check: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/djlint --check templates
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python manage.py makemigrations --check --dry-run

# Chromium from PATH; else Debian's, where we are root; else Playwright's own download.
browser: .venv/dev
	@for name in chromium-headless-shell chromium chromium-browser; do ! command -v $$name >/dev/null || exit 0; done; \
	  { [ "$$(id -u)" = 0 ] && [ -f /etc/debian_version ] && ! grep -qi ubuntu /etc/os-release \
	       && apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium-headless-shell >/dev/null; } \
	  || $(BIN)/playwright install chromium

# Where Linux has neither bubblewrap nor Docker: install bubblewrap if we may, or else say how.
sandbox:
	@[ "$$(uname)" != Linux ] || command -v bwrap >/dev/null || docker version >/dev/null 2>&1 || { \
	  install="apt-get install -y bubblewrap"; refresh="apt-get update -qq"; \
	  if command -v dnf >/dev/null; then install="dnf install -y bubblewrap"; refresh=true; \
	  elif command -v pacman >/dev/null; then install="pacman -S --noconfirm bubblewrap"; refresh=true; fi; \
	  sudo=; [ "$$(id -u)" = 0 ] || sudo="sudo -n"; \
	  { $$sudo $$refresh; $$sudo $$install; } >/dev/null 2>&1 \
	    || echo "Tools and code graders need a sandbox. To get one: sudo $$install"; }

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --extra dev pyproject.toml -o constraints.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Rewardlab needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv

.venv/app: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

# Only for its model of ATIF, which runs on Python 3.11 though the package asks for 3.12.
.venv/harbor: | $(BIN)/uv
	$(BIN)/pip install --quiet --no-deps --no-compile --ignore-requires-python --target $@ harbor==0.26.0

# For its client, in an environment of its own, and without the web interface that it brings.
.venv/openenv: | $(BIN)/uv
	$(BIN)/uv venv --quiet --no-project --python $(BIN)/python $@
	echo gradio | $(BIN)/uv pip install --quiet --python $@ --excludes - openenv==0.10.0 || { rm -r $@; false; }

# An OpenID Connect provider. Without npm, its tests skip.
.venv/oidc: | $(BIN)/uv
	! command -v npm >/dev/null || npm install --silent --ignore-scripts --no-audit --prefix $@ oidc-provider@8.8.1

# For the benchmark that runs beside it.
.venv/inspect: | $(BIN)/uv
	$(BIN)/uv venv --quiet --no-project --python $(BIN)/python $@
	$(BIN)/uv pip install --quiet --compile-bytecode --python $@ inspect-ai==0.3.298 openai || { rm -r $@; false; }

.venv/dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/app
