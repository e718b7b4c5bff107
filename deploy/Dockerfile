# From the top of the repository: docker build -f deploy/Dockerfile -t moose:0.3.0 .
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p moose-cli --bin moose

FROM debian:bookworm-slim
COPY --from=build /source/target/release/moose /usr/local/bin/moose
USER 65532:65532
WORKDIR /var/lib/moose
ENTRYPOINT ["moose"]
