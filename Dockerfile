# Headrace with no app in it. To add yours, see "The image" in docs/deployment.md.
ARG PYTHON_IMAGE=python:3.11-slim

FROM ${PYTHON_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY requirements.lock ./
RUN python -m pip download --require-hashes --only-binary :all: --no-deps \
    --requirement requirements.lock --dest /wheels
COPY . ./
# The lock also pins the development tools. This takes from it only what Headrace requires.
RUN python -m venv /opt/headrace \
    && /opt/headrace/bin/pip install --no-index --find-links /wheels .

FROM ${PYTHON_IMAGE}
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home headrace \
    && install --directory --owner headrace --group headrace /var/lib/headrace
COPY --from=build /opt/headrace /opt/headrace
ENV PATH=/opt/headrace/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /app
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENTRYPOINT ["headrace"]
CMD ["--help"]
