# From the repository's root: docker build -f deploy/Dockerfile -t gradebot .
FROM python:3.15-slim AS build
WORKDIR /src
COPY deploy/requirements.txt ./
RUN python -m venv /opt/gradebot \
    && /opt/gradebot/bin/pip install --no-cache-dir --no-deps -r requirements.txt
COPY . ./
RUN /opt/gradebot/bin/pip install --no-cache-dir --no-deps . \
    && /opt/gradebot/bin/pip check

FROM python:3.15-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data --shell /usr/sbin/nologin gradebot \
    && install -d -o gradebot -g gradebot -m 700 /data
COPY --from=build /opt/gradebot /opt/gradebot
ENV PATH=/opt/gradebot/bin:$PATH \
    GRADEBOT_DB=/data/gradebot.db \
    PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 3000
# http.client, unlike urllib, does not send this to a proxy that the environment names.
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 3000, timeout=5); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["gradebot"]
CMD ["serve", "--host", "0.0.0.0", "--port", "3000"]
