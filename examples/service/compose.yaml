# A broker, Redis, two workers and two schedulers. No port is published.
#   echo "RABBITMQ_PASSWORD=$(openssl rand -hex 16)" > .env
#   docker compose up --build
name: amqproute-example

x-app: &app
  image: amqproute-example
  pull_policy: never
  environment: &environment
    AMQPROUTE_URL: amqp://app:${RABBITMQ_PASSWORD:?put it in .env}@rabbitmq
    AMQPROUTE_RESULTS: redis://redis
  # Mount the folder: a mounted file would not show an editor's save.
  volumes: ["./config:/etc/amqproute:ro"]
  read_only: true
  restart: unless-stopped
  stop_grace_period: 35s # handlers get 25 s
  depends_on:
    apply: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

services:
  rabbitmq:
    image: ${RABBITMQ_IMAGE:-rabbitmq:4.2-management}
    hostname: rabbitmq # its data is filed under this name
    environment:
      RABBITMQ_DEFAULT_USER: app
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?put it in .env}
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    restart: unless-stopped

  redis:
    image: ${REDIS_IMAGE:-redis:8-alpine}
    command: [redis-server, --appendonly, "yes"]
    healthcheck: {test: [CMD, redis-cli, ping], interval: 2s}
    volumes: ["redis:/data"]
    restart: unless-stopped

  apply:
    <<: *app
    build: {context: ../.., dockerfile: examples/service/Dockerfile}
    command: [amqproute, apply, --wait, 2m]
    depends_on: [rabbitmq]
    restart: "no"

  worker:
    <<: *app
    deploy: {replicas: 2}

  beat:
    <<: *app
    command: [amqproute, beat, --json]
    deploy: {replicas: 2}

  # Put its three variables in .env, and add --profile mail.
  mail:
    <<: *app
    profiles: [mail]
    command: [amqproute, dead, mail, --json]
    environment:
      <<: *environment
      AMQPROUTE_SMTP: ${AMQPROUTE_SMTP:-}
      AMQPROUTE_MAIL_FROM: ${AMQPROUTE_MAIL_FROM:-}
      AMQPROUTE_MAIL_TO: ${AMQPROUTE_MAIL_TO:-}

volumes:
  rabbitmq:
  redis:
