FROM python:3.11-slim

COPY pyproject.toml README.md LICENSE /src/
COPY keelwatch /src/keelwatch
RUN pip install --no-cache-dir "/src[server]" && rm -r /src

# Named volumes take the owner of the folder that they cover.
RUN useradd --system --create-home keelwatch \
    && install -d -o keelwatch -m 700 /var/lib/keelwatch /var/cache/keelwatch
USER keelwatch
WORKDIR /var/lib/keelwatch
CMD ["keelwatch", "serve"]
