# docker build --target cpu -t drim-dist:cpu .
# docker build --target gpu -t drim-dist:gpu .
# pyproject.toml and constraints.txt pin the libraries. CUDA comes with torch's wheels.
FROM python:3.11.7-slim-bookworm AS base

# Numba's threads need libgomp, and KubeRay's health probes call wget.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 drim
# The package's folder is read-only for this user, so compiled kernels are kept in the home.
ENV NUMBA_CACHE_DIR=/home/drim/.cache/numba \
    PYTHONUNBUFFERED=1 \
    RAY_USAGE_STATS_ENABLED=0
WORKDIR /app
COPY pyproject.toml constraints.txt README.md ./
COPY drim_dist drim_dist
COPY jobs jobs
COPY data_tools data_tools
CMD ["drim-dist", "--help"]


FROM base AS gpu
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt ".[gpu]" \
    && rm -r drim_dist
USER 1000


FROM base AS cpu
# Name an index with torch's CPU wheels here to leave out several gigabytes of CUDA libraries.
ARG PIP_EXTRA_INDEX_URL=""
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt ".[cpu]" \
    && pip install --no-cache-dir --no-deps torchrec==1.8.0 \
    && rm -r drim_dist
USER 1000
RUN drim-dist doctor
