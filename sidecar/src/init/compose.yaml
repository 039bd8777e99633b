# Put changes of your own in compose.override.yaml, since `davit up` writes this file anew.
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
    image: ${REDIS_IMAGE:-redis:7.4}
    user: "999"
    # REDIS
    volumes:
      - redis:/data
      - ./redis.conf:/etc/redis/redis.conf:ro
      - ./users.acl:/etc/redis/users.acl:ro
      - ./tls:/etc/redis/tls:ro
    stop_grace_period: 1m

  sidecar:
    <<: *davit
    env_file: .env
    environment: { DAVIT_STORE_URL: "${DAVIT_STORE_URL:-file:///store}" }
    volumes: ["spool:/tmp", "store:/store"]
    stop_grace_period: 15s

  gateway:
    <<: *davit
    # GATEWAY
    env_file: gateway.env
    volumes: ["gateway-spool:/tmp"]
    healthcheck: { test: [CMD, /davit, ping, "127.0.0.1:7483"] }
    stop_grace_period: 40s

volumes:
  redis:
  spool:
  store:
  gateway-spool:
