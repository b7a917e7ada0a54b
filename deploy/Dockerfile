# Build from the repository root: docker build -f deploy/Dockerfile -t toolwire .
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN python -m venv /opt/toolwire && /opt/toolwire/bin/pip install --no-cache-dir ".[gateway,postgres]"

FROM python:3.13-slim
COPY --from=build /opt/toolwire /opt/toolwire
RUN useradd --uid 10001 --create-home --home-dir /var/lib/toolwire toolwire
ENV PATH=/opt/toolwire/bin:$PATH XDG_DATA_HOME=/var/lib
USER 10001
VOLUME /var/lib/toolwire
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000, timeout=5); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["toolwire"]
CMD ["serve", "--config", "/etc/toolwire/gateway.toml", "--host", "0.0.0.0", "--port", "8000"]
