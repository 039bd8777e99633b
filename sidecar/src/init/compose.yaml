# The orchestrator host. `davit init` writes this beside the files that it names.
version: "2.4"

x-common: &common
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: { driver: json-file, options: { max-size: 10m, max-file: "3" } }

# On the host's network, for its routes to the nodes and its loopback. Each process raises its own limit on open
# files to the hard one. `ulimits` is left out, since a figure above the host's would stop it from starting.
x-davit: &davit
  <<: *common
  image: ${DAVIT_IMAGE:-davit:latest}
  network_mode: host
  depends_on: [redis]

services:
  redis:
    <<: *common
    image: redis:7.4
    user: "999"
    command: [redis-server, /etc/redis/redis.conf]
    ports: ["127.0.0.1:6379:6379", "6380:6380"]
    volumes:
      - redis:/data
      - ./redis.conf:/etc/redis/redis.conf:ro
      - ./users.acl:/etc/redis/users.acl:ro
      - ./tls:/etc/redis/tls:ro
    stop_grace_period: 1m

  sidecar:
    <<: *davit
    env_file: .env
    volumes: ["spool:/tmp"]
    stop_grace_period: 15s

  # Put Caddy or cloudflared in front of it.
  gateway:
    <<: *davit
    command: [gateway, --listen, "127.0.0.1:7481"]
    env_file: gateway.env
    healthcheck: { test: [CMD, /davit, ping, "127.0.0.1:7481"] }
    stop_grace_period: 40s

volumes:
  redis:
  spool:
