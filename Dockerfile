# Runs `keras-bert serve`. Arguments of `docker run` replace CMD; see docs/serving.md.
FROM python:3.14-slim

WORKDIR /source
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY keras_bert keras_bert
COPY export export
COPY serving serving
RUN pip install --no-cache-dir --constraint requirements.lock .

RUN useradd --create-home --uid 10001 server
USER 10001
WORKDIR /home/server
ENV HOME=/home/server

EXPOSE 8500 8501
HEALTHCHECK --start-period=5m --timeout=5s CMD ["python", "-c", \
    "import http.client; c = http.client.HTTPConnection('127.0.0.1', 8501); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["keras-bert", "serve", "--host=0.0.0.0", "--rest_api_port=8501"]
CMD ["--model_base_path=/models/model"]
