# PLANLOOM_DB=postgresql://planloom:planloom@127.0.0.1:5432/planloom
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

volumes:
  postgres:
