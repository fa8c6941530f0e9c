# Added to compose.yaml, this requires tokens, turns on TLS and publishes on every interface.
#
#   export COMPOSE_FILE=docker/compose.yaml:docker/compose.secure.yaml TLS_DIR=/etc/telemat/tls
#   docker compose run --rm --build server token add --tenant ops --admin
#   docker compose up --wait
#
# TLS_DIR holds tls.crt and tls.key, which user 10001 must be able to read. Set PUBLISH_ON to an
# address to publish on that alone.
services:
  server:
    entrypoint: [telemat-server-reloading]
    ports: !override
      - ${PUBLISH_ON:-0.0.0.0}:50051:50051
      - ${PUBLISH_ON:-0.0.0.0}:8080:8080
    environment:
      TELEMAT_ALLOW_ANONYMOUS: "false"
      TELEMAT_TOKENS: /var/lib/telemat/tokens.json
      TELEMAT_TLS_CERT: /etc/telemat/tls/tls.crt
      TELEMAT_TLS_KEY: /etc/telemat/tls/tls.key
    volumes:
      # The folder, since a mounted file would keep its old contents when it is replaced.
      - type: bind
        source: ${TLS_DIR:?set it to the absolute path of a folder with tls.crt and tls.key}
        target: /etc/telemat/tls
        read_only: true
        bind:
          create_host_path: false
