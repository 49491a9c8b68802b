# docker build -f docker/cpu.Dockerfile -t posert .
ARG BASE=python:3.12-slim
FROM ${BASE}
WORKDIR /opt/posert
COPY . .
RUN pip install --no-cache-dir .
WORKDIR /data
CMD ["pose-run", "--demo"]
