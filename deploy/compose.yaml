# One gateway that ends TLS itself, with Postgres and Redis. docs/deploy.md says how to fill ./site.
name: rctp

x-site: &site
  # The whole folder: a mount of one file keeps the old file when keys or a certificate are replaced.
  type: bind
  source: ./site
  target: /etc/rctp
  bind:
    create_host_path: false

x-rctp: &rctp
  image: rctp-gateway
  pull_policy: never
  # A bind mount keeps the host's owner and mode, and the secrets are 0600. So run as their owner.
  user: ${SITE_OWNER:?set it to the uid:gid that owns ./site}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [outside, storage]
  volumes:
    - <<: *site
      read_only: true
  environment:
    RCTP_LISTEN: 0.0.0.0:8443
    RCTP_TLS_CERT_FILE: /etc/rctp/tls/cert.pem
    RCTP_TLS_KEY_FILE: /etc/rctp/tls/key.pem
    RCTP_ADMIN_LISTEN: 0.0.0.0:8081
    RCTP_DATABASE_URL_FILE: /etc/rctp/secrets/database-url
    RCTP_REDIS_URL: redis://redis:6379
    # These three links stay on this host. Add "upstream" if its URL is http.
    RCTP_ALLOW_PLAIN_TEXT: '["admin", "database", "redis"]'

services:
  gateway:
    <<: *rctp
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [serve]
    restart: unless-stopped
    # Calls in flight have 60 s.
    stop_grace_period: 65s
    ports:
      - "443:8443"
      - "127.0.0.1:8081:8081"
    ulimits:
      nofile: 65536
    logging:
      driver: local # It rotates. The default driver does not.
    depends_on:
      migrate:
        condition: service_completed_successfully
      redis:
        condition: service_healthy

  migrate:
    <<: *rctp
    command: [migrate]
    healthcheck:
      disable: true
    depends_on:
      postgres:
        condition: service_healthy

  # For the commands that write to ./site, such as: docker compose run --rm cli keys rotate
  cli:
    <<: *rctp
    profiles: [cli]
    command: [--help]
    volumes: [*site]
    healthcheck:
      disable: true

  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    networks: [storage]
    environment:
      POSTGRES_USER: rctp
      # The image reads this while it is still root, so the file can be 0600.
      POSTGRES_PASSWORD_FILE: /run/secrets/database-password
    secrets: [database-password]
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: the server that first fills the database answers on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=rctp]
      interval: 2s
      start_period: 60s

  # It holds only rate-limit counters, so it saves nothing.
  redis:
    image: redis:8
    command: [redis-server, --save, "", --maxmemory, 128mb, --maxmemory-policy, allkeys-lru]
    restart: unless-stopped
    user: redis
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    networks: [storage]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      start_period: 10s

networks:
  outside: {}
  storage:
    internal: true

volumes:
  database: {}

secrets:
  database-password:
    file: ./site/secrets/database-password
