# Any image with Python 3.11 or later, pip and a shell will do.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY charts charts
COPY operator operator
# The operator needs none of py-rattler (the sandbox), DuckDB (tables) and Matplotlib (charts), which are large.
# Bytecode is kept, since a read-only pod cannot write its own.
RUN python -m venv --without-pip /opt/bulkhead \
 && python -m pip --python /opt/bulkhead/bin/python install --quiet --no-cache-dir --constraint constraints.txt . \
 && python -m pip --python /opt/bulkhead/bin/python uninstall --quiet --yes py-rattler \
    duckdb xopen isal zlib-ng backports.zstd \
    matplotlib contourpy cycler fonttools kiwisolver numpy pillow pyparsing

FROM ${BASE}
LABEL org.opencontainers.image.title=Bulkhead \
      org.opencontainers.image.description="Splits a Kubernetes GPU cluster into inference and training pools"
COPY --from=build /opt/bulkhead /opt/bulkhead
# A name for the user, for libraries that look one up; it is in no passwd file.
ENV PATH=/opt/bulkhead/bin:$PATH USER=bulkhead
USER 65532:65532
ENTRYPOINT ["bulkhead"]
CMD ["run"]
