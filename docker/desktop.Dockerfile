# docker build -f docker/desktop.Dockerfile -t posert .
# The base image brings TensorRT.
ARG BASE=nvcr.io/nvidia/tensorrt:26.10-py3
FROM ${BASE}
WORKDIR /opt/posert
COPY . .
RUN pip install --no-cache-dir ".[cuda13]"
ENV POSERT_CACHE=/cache
VOLUME /cache
WORKDIR /data
CMD ["pose-doctor"]
