# From the repository's root: docker build -f deploy/Dockerfile -t chatshim .
FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY proxy proxy
RUN python -m venv /opt/chatshim && /opt/chatshim/bin/pip install --no-cache-dir ".[redis]"

FROM python:3.11-slim
COPY --from=build /opt/chatshim /opt/chatshim
RUN useradd --uid 10001 --no-create-home chatshim && install -d -o 10001 -m 700 /var/lib/chatshim
# Stored responses go to /var/lib/chatshim and all else to /tmp, so the rest can be read-only.
ENV PATH="/opt/chatshim/bin:$PATH" HF_HOME=/tmp/huggingface XDG_STATE_HOME=/var/lib
USER 10001
EXPOSE 8090
HEALTHCHECK --interval=15s --timeout=5s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1:8090'); c.request('GET', '/chatshim/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["chatshim"]
CMD ["serve", "--config", "/etc/chatshim", "--listen", "0.0.0.0:8090"]
