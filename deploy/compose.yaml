# From the repository's root, with the tokens in .env there: docker compose -f deploy/compose.yaml up -d --build
name: gradebot

services:
  gradebot:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    env_file: ../.env
    environment:
      # This outranks a path in .env, which would be outside the volume.
      GRADEBOT_DB: /data/gradebot.db
      # GRADEBOT_CONFIG: /config/gradebot.toml
    volumes:
      - data:/data
      # - ../config:/config:ro
    ports:
      - 127.0.0.1:3000:3000
    restart: unless-stopped
    # A clean stop takes up to 15 s, and the default is 10.
    stop_grace_period: 30s
    # Reaps what a command target leaves behind.
    init: true
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    logging:
      driver: local

volumes:
  data:
