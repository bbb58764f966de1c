# From the repository's root: docker build -f deploy/Dockerfile -t rctp-gateway .

FROM rust:1.100-slim-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends cmake g++ libssl-dev make pkg-config \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked -p rctp-gateway \
    && cp target/release/rctp /rctp

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /rctp /usr/local/bin/rctp
COPY LICENSE /usr/share/doc/rctp-gateway/LICENSE
LABEL org.opencontainers.image.title="rctp-gateway" org.opencontainers.image.licenses="Apache-2.0"

# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV RCTP_CONFIG=/etc/rctp/rctp.toml
EXPOSE 8443 8081
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["rctp", "check", "--running"]
ENTRYPOINT ["rctp"]
CMD ["serve"]
