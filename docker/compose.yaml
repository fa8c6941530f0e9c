# A server on all of this node's GPUs, for this node's users:
#
#   docker compose -f docker/compose.yaml up --build --wait
#
# Add -f docker/compose.secure.yaml to turn on tokens and TLS and serve other hosts, and
# -f docker/compose.cpu.yaml where there is no GPU.
name: telemat

services:
  server:
    image: telemat:cuda
    pull_policy: never
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, compute, utility]
    ports:
      - 127.0.0.1:50051:50051
      - 127.0.0.1:8080:8080
    # Every flag is also a variable. The health check reads these, and would not see flags.
    environment:
      TELEMAT_ALLOW_ANONYMOUS: "true"
      TELEMAT_DRAIN_TIMEOUT: 30s
      TELEMAT_HANG_TIMEOUT: 30s
    # A stop takes at most the two timeouts together.
    stop_grace_period: 65s
    restart: unless-stopped
    volumes:
      - data:/var/lib/telemat
      - cache:/var/cache/telemat
    read_only: true
    tmpfs:
      - /tmp:size=64m
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:
  cache:
