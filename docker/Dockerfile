# From the repository's root: docker build -f docker/Dockerfile -t binrelay .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo install --locked --path . --root /out && strip /out/bin/binrelay

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/binrelay /usr/local/bin/
RUN useradd --uid 10001 --no-create-home binrelay && install -d -o binrelay -g binrelay -m 750 /var/lib/binrelay
# A number, which Kubernetes's runAsNonRoot can check.
USER 10001
WORKDIR /var/lib/binrelay
VOLUME /var/lib/binrelay
EXPOSE 3307 9307
ENTRYPOINT ["binrelay"]
CMD ["run", "--config", "/etc/binrelay/binrelay.toml"]
