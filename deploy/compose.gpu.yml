# docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up
services:
  rdet2:
    build:
      target: gpu
    image: rdet2:gpu
    healthcheck:
      start_period: 30m  # the first start builds an engine into the cache volume
    deploy: &gpus
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

  train:
    deploy: *gpus
