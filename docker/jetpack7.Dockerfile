# On the board: docker build -f docker/jetpack7.Dockerfile -t posert .
# Set TENSORRT to the board's own version, which `dpkg-query -W libnvinfer10` shows.
ARG BASE=nvcr.io/nvidia/cuda:13.2.0-runtime-ubuntu24.04
FROM ${BASE}
ARG TENSORRT=10.16.*
RUN printf 'Package: libnvinfer* libnvonnx* python3-libnvinfer*\nPin: version %s\nPin-Priority: 1001\n' "$TENSORRT" \
        > /etc/apt/preferences.d/tensorrt \
    && apt-get update \
    && apt-get install -y --no-install-recommends python3-libnvinfer python3-opencv python3-venv \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/posert
COPY . .
RUN python3 -m venv --system-site-packages /opt/venv
ENV PATH=/opt/venv/bin:$PATH POSERT_CACHE=/cache
RUN pip install --no-cache-dir ".[cuda13]" "numpy<2"
VOLUME /cache
WORKDIR /data
CMD ["pose-doctor"]
