# Added to compose.yaml, this serves from the CPU.
services:
  server:
    image: telemat:cpu
    build:
      target: cpu
    deploy: !reset null
