FROM python:3.11-slim

COPY pyproject.toml README.md LICENSE /src/
COPY keelwatch /src/keelwatch
RUN pip install --no-cache-dir "/src[server]" && rm -r /src

# Named volumes take the owner of the folder that they cover.
RUN useradd --system --create-home keelwatch \
    && install -d -o keelwatch -m 700 /var/lib/keelwatch /var/cache/keelwatch
USER keelwatch

# The default models, so that a cluster needs no way out to the hub. Any user may read them: Kubernetes picks its own.
ENV HF_HOME=/var/cache/keelwatch
RUN python -c "from keelwatch.encoders import load_encoder; load_encoder('static'); load_encoder('onnx')" \
    && chmod -R a+rX "$HF_HOME"

WORKDIR /var/lib/keelwatch
CMD ["keelwatch", "serve"]
