FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY src src
RUN python -m venv /opt/kwota && /opt/kwota/bin/pip install --no-cache-dir --constraint constraints.txt '.[history]'

FROM python:3.11-slim
COPY --from=build /opt/kwota /opt/kwota
# The base image has no bytecode, and a read-only file system cannot keep any.
RUN python -m compileall -q -x 'test' /usr/local/lib/python3.11
ENV PATH=/opt/kwota/bin:$PATH
# A number, so that the kubelet can tell that it is not root. Only /tmp needs to be writable.
USER 65532:65532
ENTRYPOINT ["kwota"]
CMD ["controller"]
