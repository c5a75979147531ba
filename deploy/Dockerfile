# From the repository's root:
#   docker build -f deploy/Dockerfile --target cpu  -t tokext:cpu .
#   docker build -f deploy/Dockerfile --target cuda -t tokext:cuda .

FROM python:3.11-slim AS system
RUN useradd --uid 10001 --create-home tokext && install -d -o tokext /opt/dagster
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/tmp/numba
WORKDIR /home/tokext

FROM system AS wheel
COPY pyproject.toml README.md /source/
COPY languages /source/languages
COPY tokext_assets /source/tokext_assets
RUN pip wheel --no-deps --wheel-dir /wheels /source
COPY requirements.lock /wheels/

# PyPI's build of PyTorch brings its own CUDA libraries; the node supplies only the driver.
FROM system AS cuda
RUN pip install torch==2.13.0
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install --constraint /wheels/requirements.lock "$(echo /wheels/*.whl)[cluster,indic]"
USER 10001
CMD ["tokext", "--help"]

FROM system AS cpu
RUN pip install torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install --constraint /wheels/requirements.lock "$(echo /wheels/*.whl)[cluster,indic]"
USER 10001
CMD ["tokext", "--help"]
