# Any Debian or Ubuntu image with Python 3.11 or later, and its venv module.
ARG BASE=python:3.12-slim
FROM ${BASE}

# Workers fetch tasks' repositories with git.
RUN command -v git || { apt-get update && apt-get install -y --no-install-recommends git \
    && rm -r /var/lib/apt/lists/*; }

COPY . /source
RUN python3 -m venv /opt/rewardlab \
    && /opt/rewardlab/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[team]' \
    && useradd --uid 1000 --non-unique --create-home rewardlab \
    && install -d -o rewardlab -m 700 /data

ENV PATH=/opt/rewardlab/bin:$PATH REWARDLAB_DATA=/data REWARDLAB_SANDBOX=docker
USER rewardlab
WORKDIR /data
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["rewardlab"]
CMD ["web", "--host", "0.0.0.0"]
