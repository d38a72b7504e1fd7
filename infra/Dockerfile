# The processor and the scoring service. Build from the root of the checkout: docker build -f infra/Dockerfile .
FROM python:3.11.13-slim-bookworm AS build
COPY . /source
RUN python -m venv /opt/fedgauge \
    && /opt/fedgauge/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[cluster,grafana]"

FROM python:3.11.13-slim-bookworm
COPY --from=build /opt/fedgauge /opt/fedgauge
RUN useradd --create-home --uid 10001 fedgauge && install -d -o fedgauge /data
USER 10001
WORKDIR /home/fedgauge
ENV PATH=/opt/fedgauge/bin:$PATH FEDGAUGE_DATA_DIR=/data
EXPOSE 8750
ENTRYPOINT ["fedgauge"]
