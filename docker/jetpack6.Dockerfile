# On the board: docker build -f docker/jetpack6.Dockerfile -t posert .
# The base image brings TensorRT, and OpenCV with GStreamer.
ARG BASE=nvcr.io/nvidia/l4t-jetpack:r36.4.0
FROM ${BASE}
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/posert
COPY . .
RUN python3 -m venv --system-site-packages /opt/venv
ENV PATH=/opt/venv/bin:$PATH POSERT_CACHE=/cache
RUN pip install --no-cache-dir --upgrade pip && pip install --no-cache-dir ".[cuda12]" "numpy<2"
VOLUME /cache
WORKDIR /data
CMD ["pose-doctor"]
