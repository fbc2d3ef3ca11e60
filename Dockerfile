# Any image with Python 3.11 or later, pip and a shell will do.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
# Bytecode is kept, since a read-only pod cannot write its own.
RUN python -m venv --without-pip /opt/bulkhead
COPY constraints.txt ./
# What `bulkhead run` imports. The package's other dependencies are for the sandbox, sizing and the report.
RUN python -m pip --python /opt/bulkhead/bin/python install --quiet --no-cache-dir --constraint constraints.txt \
    aiohttp certifi kopf kubernetes orjson prometheus-client pydantic python-dateutil pyyaml rich typer tzdata urllib3
COPY pyproject.toml README.md ./
COPY charts charts
COPY operator operator
RUN python -m pip --python /opt/bulkhead/bin/python install --quiet --no-cache-dir --no-deps .

FROM ${BASE}
LABEL org.opencontainers.image.title=Bulkhead \
      org.opencontainers.image.description="Splits a Kubernetes GPU cluster into inference and training pools"
COPY --from=build /opt/bulkhead /opt/bulkhead
# A name for the user, for libraries that look one up; it is in no passwd file.
ENV PATH=/opt/bulkhead/bin:$PATH USER=bulkhead
USER 65532:65532
ENTRYPOINT ["bulkhead"]
CMD ["run"]
