# From this machine: PLANLOOM_DB=postgresql://planloom:planloom@127.0.0.1:5432/planloom
x-planloom: &planloom
  build: .
  restart: unless-stopped
  environment:
    PLANLOOM_DB: postgresql://planloom:${POSTGRES_PASSWORD:-planloom}@postgres/planloom
    PLANLOOM_MODEL:
    ANTHROPIC_API_KEY:
    OPENAI_API_KEY:
  depends_on:
    postgres:
      condition: service_healthy

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: planloom
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-planloom}
      POSTGRES_DB: planloom
    ports:
      - "127.0.0.1:${POSTGRES_PORT:-5432}:5432"
    healthcheck:
      test: ["CMD-SHELL", "pg_isready -h 127.0.0.1 -U planloom -d planloom"]
      interval: 2s
      timeout: 3s
      retries: 30
    volumes:
      - postgres:/var/lib/postgresql/data

  worker:
    <<: *planloom
    command: [worker, "${PLANLOOM_AGENT:-examples.studio:react}"]
    stop_grace_period: 2m

  inbox:
    <<: *planloom
    command: [serve, --host, 0.0.0.0]
    ports:
      - "127.0.0.1:8400:8400"

volumes:
  postgres:
