# Any glibc image whose python3 is 3.11 or later and has the venv module.
ARG BASE=docker.io/library/python:3.13-slim-trixie

FROM ${BASE} AS python
# Slim images ship no bytecode, and with a read-only root every start would compile the standard library.
# Unchecked hashes keep bytecode valid whatever a builder does to file times. Column numbers would cost memory.
RUN stdlib="$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && rm -rf "$stdlib"/site-packages/pip* /usr/local/bin/pip* \
    && python3 -X no_debug_ranges -m compileall -q -f -j 0 --invalidation-mode unchecked-hash \
        -x '/(site-packages|test|idlelib|lib2to3|tkinter|turtledemo|pydoc_data)/' "$stdlib"

FROM python AS dependencies
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
COPY requirements/build.txt requirements/runtime.txt /requirements/
# Both secrets are optional. They name a private index and its authority, and stay out of the layers.
RUN --mount=type=secret,id=pip-conf,target=/etc/pip.conf \
    --mount=type=secret,id=pip-ca,target=/etc/pip-ca.pem \
    python3 -m venv /opt/build \
    && python3 -m venv --without-pip /opt/pinfold \
    && /opt/build/bin/pip install --quiet --require-hashes --only-binary :all: -r /requirements/build.txt \
    && /opt/build/bin/pip --python /opt/pinfold/bin/python install --quiet --no-compile \
        --require-hashes --only-binary :all: -r /requirements/runtime.txt \
    && python3 -X no_debug_ranges -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/pinfold/lib

FROM dependencies AS package
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
# Every node pulls this layer at each upgrade. So it has only bytecode.
RUN cd /source \
    && /opt/build/bin/hatchling build --target wheel \
    && /opt/build/bin/pip --python /opt/pinfold/bin/python install --quiet --no-compile \
        --no-index --no-deps --root /out dist/*.whl \
    && python3 -X no_debug_ranges -m compileall -q -b -s /out -p / --invalidation-mode unchecked-hash \
        /out/opt/pinfold/lib \
    && python3 -c 'import pathlib; [path.unlink() for path in pathlib.Path("/out").rglob("*.py")]' \
    && ln -s /opt/pinfold/bin/dracpu /opt/pinfold/bin/dracpu-gatherinfo /out/

FROM python
LABEL org.opencontainers.image.title="Pinfold" org.opencontainers.image.licenses="Apache-2.0"
ENV PATH=/opt/pinfold/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENTRYPOINT ["pinfold"]
CMD ["agent"]
COPY --from=dependencies /opt/pinfold /opt/pinfold
COPY --from=package /out /
