# From the repository's root:  docker build -f examples/kubernetes/Dockerfile -t billing:1 .
FROM python:3.11-slim

WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY discovery discovery
COPY connectors connectors
RUN pip install --no-cache-dir .

WORKDIR /app
COPY examples/kubernetes/billing.py ./
USER 10001
# The exec form uses no shell, so SIGTERM reaches the launcher.
ENTRYPOINT ["partition-discovery"]
