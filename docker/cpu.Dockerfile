# docker build -f docker/cpu.Dockerfile -t posert .
ARG BASE=python:3.14-slim
FROM ${BASE}
WORKDIR /opt/posert
COPY . .
RUN pip install --no-cache-dir .
WORKDIR /data
CMD ["pose-run", "--demo"]
