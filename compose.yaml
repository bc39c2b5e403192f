# A team's installation on one machine. docs/deployment.md says what goes into .env.
name: rewardlab

x-rewardlab: &rewardlab
  build:
    context: .
    args:
      BASE: ${BASE:-python:3.12-slim}
  env_file: .env
  environment:
    DATABASE_URL: postgres://rewardlab:${POSTGRES_PASSWORD:?see docs/deployment.md}@postgres/rewardlab
    BROKER_URL: redis://redis
    REWARDLAB_PUBLIC_URL: ${REWARDLAB_PUBLIC_URL:-http://localhost:${PORT:-8000}}
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}

services:
  web:
    <<: *rewardlab
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    volumes: [data:/data]

  # Only workers reach the Docker engine, which is as good as being root on the host.
  worker:
    <<: *rewardlab
    command: worker
    deploy: {replicas: "${WORKERS:-2}"}
    group_add: ["${DOCKER_GID:-0}"]
    volumes:
      - data:/data
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock

  postgres:
    image: postgres:17
    command: postgres -c max_connections=300 -c shared_buffers=512MB
    environment:
      POSTGRES_USER: rewardlab
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    healthcheck:
      test: pg_isready -h 127.0.0.1 -U rewardlab
      interval: 3s
      retries: 40
    restart: unless-stopped
    shm_size: 512mb
    volumes: [postgres:/var/lib/postgresql/data]

  # Its messages are only hints, so it saves nothing.
  redis:
    image: redis:7
    command: [redis-server, --save, ""]
    restart: unless-stopped

volumes:
  data:
  postgres:
